//! The publication, which tells the server whose changes to send, and the note that the source keeps in
//! its comment. The note is in the database so that every host sees it, with or without a data directory.

use serde::{Deserialize, Serialize};

use crate::catalog::Table;
use crate::client::{Connection, identifier, literal};
use crate::halt::{Halt, Result};
use crate::lsn::Lsn;
use crate::snapshot::Snapshot;

const NOTE_PREFIX: &str = "Headrace keeps its progress here. Do not edit. ";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Note {
    /// The [reader](crate::bookmark::Bookmark::reader) that had the slot last.
    pub reader: u64,
    /// Each has been in the publication from its `since` on.
    pub tables: Vec<Followed>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Followed {
    pub oid: u32,
    pub name: String,
    pub since: Since,
    /// Whether all the rows of its copy have finished in the flow.
    pub is_copied: bool,
}

/// The point up to which a table's copy stands for its changes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Since {
    pub lsn: Lsn,
    pub time_ms: i64,
    /// It sees exactly the transactions that committed before `lsn`.
    pub snapshot: Snapshot,
}

pub struct Publication {
    name: String,
    found: Option<Found>,
}

#[derive(Deserialize)]
struct Found {
    comment: Option<String>,
    tables: Vec<u32>,
    is_owned: bool,
    /// Whether it has every change of whole rows, under the names of the tables that it lists.
    is_fit: bool,
}

impl Note {
    pub fn of(&self, table: &Table) -> Option<&Followed> {
        self.tables.iter().find(|followed| followed.oid == table.oid)
    }

    /// The statement that stores it.
    pub fn statement(&self, publication: &str) -> String {
        let json = serde_json::to_string(self).expect("it has no map");
        let text = literal(&format!("{NOTE_PREFIX}{json}"));
        format!("COMMENT ON PUBLICATION {} IS {text}", identifier(publication))
    }
}

impl Publication {
    pub fn look_up(connection: &mut Connection, name: &str) -> Result<Self> {
        // Row filters and column lists are read through JSON, because version 14 has no such columns.
        let mut found: Vec<Found> = connection.select(&format!(
            "SELECT obj_description(p.oid, 'pg_publication') AS comment,
                    ARRAY(SELECT prrelid::int8 FROM pg_publication_rel WHERE prpubid = p.oid) AS tables,
                    pg_has_role(pubowner, 'USAGE') AS is_owned,
                    pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot
                    AND NOT puballtables AND coalesce(to_json(p) ->> 'pubgencols', 'n') = 'n'
                    AND NOT EXISTS (
                        SELECT FROM pg_publication_rel r WHERE prpubid = p.oid
                        AND coalesce(to_json(r) ->> 'prqual', to_json(r) ->> 'prattrs') IS NOT NULL
                    ) AS is_fit
             FROM pg_publication p WHERE pubname = {}",
            literal(name)
        ))?;
        if found.iter().any(|found| !found.is_fit) {
            return Err(Halt::Refused(format!(
                "the publication `{name}` is not one that the source can use. That must list its \
                 tables, publish every kind of change with no row filter or column list, and have \
                 `publish_via_partition_root = true`"
            )));
        }
        Ok(Self { name: name.into(), found: found.pop() })
    }

    pub fn exists(&self) -> bool {
        self.found.is_some()
    }

    pub fn has(&self, table: u32) -> bool {
        self.found.as_ref().is_some_and(|found| found.tables.contains(&table))
    }

    /// The note, which is empty at first. It fails if the user could not store another.
    pub fn note(&self, connection: &mut Connection) -> Result<Note> {
        self.check_owned(connection)?;
        let Some(comment) = self.found.as_ref().and_then(|found| found.comment.as_ref()) else {
            return Ok(Note::default());
        };
        let note = comment.strip_prefix(NOTE_PREFIX).and_then(|it| serde_json::from_str(it).ok());
        note.ok_or_else(|| {
            Halt::Refused(format!(
                "the publication `{}` has a comment that the source did not write, and the source \
                 keeps its progress there. Choose another `slot`, or remove the comment",
                self.name
            ))
        })
    }

    /// The statements that make it have these tables. It fails if the user may not run them.
    pub fn additions(&self, connection: &mut Connection, tables: &[Table]) -> Result<Vec<String>> {
        let missing: Vec<_> = tables.iter().filter(|table| !self.has(table.oid)).collect();
        if missing.is_empty() {
            return Ok(Vec::new());
        }
        // Without ONLY, a table's heirs would be published too, and they may have no key.
        let list =
            Vec::from_iter(missing.iter().map(|it| format!("ONLY {}", it.qualified))).join(", ");
        let name = identifier(&self.name);
        let statement = match self.exists() {
            true => format!("ALTER PUBLICATION {name} ADD TABLE {list}"),
            false => format!(
                "CREATE PUBLICATION {name} FOR TABLE {list} WITH (publish_via_partition_root = true)"
            ),
        };
        self.check_owned(connection)?;
        let may_create = "has_database_privilege(current_database(), 'CREATE')";
        let obstacle = match missing.iter().find(|table| !table.is_owned) {
            Some(table) => format!("does not own {}", table.qualified),
            None if self.exists() || connection.evaluate::<bool>(may_create)? => {
                return Ok(vec![statement]);
            }
            None => "lacks CREATE on the database".into(),
        };
        Err(Halt::Refused(format!(
            "the user {obstacle}, and so cannot publish the tables. Have a superuser run \
             `{statement}; {}`",
            self.handover(connection)?
        )))
    }

    /// The statements that take these tables out, if they are in it.
    pub fn removals(&self, connection: &mut Connection, tables: &[u32]) -> Result<Vec<String>> {
        let tables: Vec<_> = tables.iter().filter(|&&table| self.has(table)).collect();
        let names: Vec<String> = connection
            .evaluate(&format!("ARRAY(SELECT unnest(ARRAY{tables:?}::oid[])::regclass::text)"))?;
        let name = identifier(&self.name);
        Ok(names
            .iter()
            .map(|it| format!("ALTER PUBLICATION {name} DROP TABLE ONLY {it}"))
            .collect())
    }

    fn check_owned(&self, connection: &mut Connection) -> Result<()> {
        if self.found.as_ref().is_none_or(|found| found.is_owned) {
            return Ok(());
        }
        let (name, handover) = (&self.name, self.handover(connection)?);
        Err(Halt::Refused(format!(
            "the user does not own the publication `{name}`. Have a superuser run `{handover}`"
        )))
    }

    fn handover(&self, connection: &mut Connection) -> Result<String> {
        let user: String = connection.evaluate("quote_ident(current_user)")?;
        Ok(format!("ALTER PUBLICATION {} OWNER TO {user}", identifier(&self.name)))
    }
}
