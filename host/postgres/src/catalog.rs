//! Finds the tables, and refuses what cannot be followed. Nothing here changes the database.

use serde::Deserialize;

use crate::client::{Connection, literal};
use crate::config::{Settings, Unchanged};
use crate::halt::{Halt, Result};
use crate::table_name::{Identifier, TableName};

#[derive(Clone, Deserialize)]
pub struct Table {
    pub oid: u32,
    pub schema: String,
    pub name: String,
    /// `schema.name` as SQL, with quotes only where it needs them. Records and messages have this too.
    pub qualified: String,
    pub is_partitioned: bool,
    pub is_owned: bool,
    #[serde(skip)]
    pub columns: Vec<Column>,
    /// Whether a value can be stored apart from its row, which PostgreSQL calls TOAST.
    #[serde(skip)]
    pub has_large_values: bool,
}

/// A column that the log has. A generated one is not among them.
#[derive(Clone, Deserialize)]
pub struct Column {
    pub name: String,
    pub type_oid: u32,
    pub is_key: bool,
}

#[derive(Deserialize)]
struct Found {
    #[serde(flatten)]
    table: Table,
    is_table: bool,
    may_read: bool,
    has_policy: bool,
    /// It is `None` if there is no primary key.
    key_is_deferrable: Option<bool>,
    key_is_generated: bool,
    /// The partitioned tables that it is a part of.
    ancestors: Vec<u32>,
    user: String,
}

/// A table that holds rows itself: a plain one, or a partition.
#[derive(Deserialize)]
struct Leaf {
    qualified: String,
    is_logged: bool,
    identity_is_full: bool,
    identity_is_key: bool,
    /// A column outside the key that can have large values.
    large_column: Option<String>,
}

pub fn check_wal_level(connection: &mut Connection) -> Result<()> {
    match &*connection.evaluate::<String>("current_setting('wal_level')")? {
        "logical" => Ok(()),
        other => Err(Halt::Refused(format!(
            "its `wal_level` is `{other}`, so its log does not have the changes to rows. Run \
             `ALTER SYSTEM SET wal_level = logical`, and restart the server"
        ))),
    }
}

pub fn find_tables(connection: &mut Connection, settings: &Settings) -> Result<Vec<Table>> {
    let mut all = Vec::new();
    for name in &settings.tables {
        let mut found = find(connection, name)?;
        found.check().map_err(Halt::Refused)?;
        let leaves = leaves(connection, found.table.oid)?;
        check_leaves(&leaves, settings.unchanged).map_err(Halt::Refused)?;
        found.table.has_large_values = leaves.iter().any(|leaf| leaf.large_column.is_some());
        found.table.columns = columns(connection, found.table.oid)?;
        all.push(found);
    }
    for (index, Found { table, ancestors, .. }) in all.iter().enumerate() {
        let name = &table.qualified;
        if all[..index].iter().any(|other| other.table.oid == table.oid) {
            return Err(Halt::Refused(format!("`tables` has {name} twice")));
        }
        if let Some(whole) = all.iter().find(|other| ancestors.contains(&other.table.oid)) {
            let whole = &whole.table.qualified;
            return Err(Halt::Refused(format!(
                "`tables` has both {whole} and its partition {name}: keep one of them"
            )));
        }
    }
    Ok(all.into_iter().map(|found| found.table).collect())
}

pub fn columns(connection: &mut Connection, table: u32) -> Result<Vec<Column>> {
    connection.select(&format!(
        "SELECT attname AS name, atttypid::int8 AS type_oid, coalesce(attnum = ANY (conkey), false) AS is_key
         FROM pg_attribute LEFT JOIN pg_constraint ON conrelid = attrelid AND contype = 'p'
         WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
         ORDER BY attnum"
    ))
}

/// Fails if a table has lost its name, its key or its place in the publication. The log says nothing of
/// that: the changes would just stop coming.
pub fn check_unaltered(
    connection: &mut Connection,
    tables: &[Table],
    publication: &str,
) -> Result<()> {
    let expected = |table: &Table| {
        let key = table.columns.iter().filter(|it| it.is_key).map(|it| literal(&it.name));
        let (name, key) = (literal(&table.qualified), Vec::from_iter(key).join(", "));
        format!("({}::oid, {name}, ARRAY[{key}]::name[])", table.oid)
    };
    let altered: Option<String> = connection.evaluate(&format!(
        "(SELECT min(qualified) FROM (VALUES {}) AS expected (id, qualified, key)
          WHERE to_regclass(qualified)::oid IS DISTINCT FROM id
             OR key <> ARRAY(
                 SELECT attname FROM pg_attribute JOIN pg_constraint ON conrelid = attrelid
                 WHERE attrelid = id AND contype = 'p' AND attnum = ANY (conkey) ORDER BY attnum)
             OR NOT EXISTS (
                 SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
                 WHERE prrelid = id AND pubname = {}))",
        Vec::from_iter(tables.iter().map(expected)).join(", "),
        literal(publication),
    ))?;
    altered.map_or(Ok(()), |name| {
        Err(Halt::Unavailable(format!("the table {name} or its publication has been altered")))
    })
}

/// A name as it is written wins over its lower-case form, as for the `sql` sink.
fn find(connection: &mut Connection, name: &TableName) -> Result<Found> {
    let is = |column: &str, Identifier { exact, folded }: &Identifier| {
        let (exact, folded) = (literal(exact), literal(folded));
        (format!("{column}::text IN ({exact}, {folded})"), format!("{column}::text = {exact}"))
    };
    let (has_name, has_exact_name) = is("relname", &name.name);
    let visible = || ("pg_table_is_visible(c.oid)".to_owned(), "nspname".to_owned());
    let (in_schema, in_exact_schema) =
        name.schema.as_ref().map_or_else(visible, |schema| is("nspname", schema));
    let mut found: Vec<Found> = connection.select(&format!(
        "SELECT c.oid::int8, nspname AS schema, relname AS name,
                format('%I.%I', nspname, relname) AS qualified, quote_ident(current_user) AS user,
                relkind = 'p' AS is_partitioned, relkind IN ('r', 'p') AND nspname <> 'pg_catalog' AS is_table,
                pg_has_role(relowner, 'USAGE') AS is_owned, row_security_active(c.oid) AS has_policy,
                has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') AS may_read,
                condeferrable AS key_is_deferrable,
                EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (conkey)
                        AND attgenerated <> '') AS key_is_generated,
                ARRAY(SELECT relid::oid::int8 FROM pg_partition_ancestors(c.oid) WHERE relid <> c.oid) AS ancestors
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
              LEFT JOIN pg_constraint ON conrelid = c.oid AND contype = 'p'
         WHERE {has_name} AND {in_schema}
         ORDER BY {has_exact_name} DESC, {in_exact_schema} DESC LIMIT 1"
    ))?;
    match found.pop() {
        Some(found) => Ok(found),
        None => {
            let database: String = connection.evaluate("current_database()")?;
            Err(Halt::Refused(format!("the database `{database}` has no table `{name}`")))
        }
    }
}

impl Found {
    fn check(&self) -> std::result::Result<(), String> {
        let (name, user) = (&self.table.qualified, &self.user);
        let breaks = "Publishing it would make its UPDATEs and DELETEs fail";
        Err(if !self.is_table {
            format!("{name} is not an ordinary or partitioned table, so its changes cannot be read")
        } else if self.key_is_deferrable.is_none() {
            format!("the table {name} has no primary key. {breaks}, so give it one first")
        } else if self.key_is_deferrable == Some(true) {
            format!("the primary key of {name} is deferrable. {breaks}, so replace the key first")
        } else if self.key_is_generated {
            format!("the primary key of {name} has a generated column, which the log leaves out")
        } else if !self.may_read {
            format!(
                "the user may not read {name}. Run `GRANT SELECT ON {name} TO {user}`, and grant \
                 USAGE on its schema"
            )
        } else if self.has_policy {
            format!(
                "row-level security would hide rows of {name} from the copy, though not from the \
                 log. Run `ALTER ROLE {user} BYPASSRLS`"
            )
        } else {
            return Ok(());
        })
    }
}

/// A condition on `pg_class c` that holds for a table and all its partitions.
pub fn is_part_of(table: u32) -> String {
    format!(
        "c.oid = ANY ({table}::oid || ARRAY(SELECT relid::oid FROM pg_partition_tree({table})))"
    )
}

fn leaves(connection: &mut Connection, table: u32) -> Result<Vec<Leaf>> {
    connection.select(&format!(
        "SELECT format('%I.%I', nspname, relname) AS qualified,
                relkind = 'r' AND relpersistence = 'p' AS is_logged,
                relreplident = 'f' AS identity_is_full,
                relreplident = 'd' OR EXISTS (
                    SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND indisreplident
                ) AS identity_is_key,
                (SELECT attname FROM pg_attribute
                 WHERE attrelid = c.oid AND reltoastrelid <> 0 AND attnum > 0 AND NOT attisdropped
                   AND attstorage <> 'p' AND attgenerated = '' AND attnum <> ALL (conkey)
                 ORDER BY attnum LIMIT 1) AS large_column
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
              LEFT JOIN pg_constraint ON conrelid = c.oid AND contype = 'p'
         WHERE relkind <> 'p' AND {} ORDER BY 1",
        is_part_of(table)
    ))
}

fn check_leaves(leaves: &[Leaf], unchanged: Unchanged) -> std::result::Result<(), String> {
    for Leaf { qualified: name, is_logged, identity_is_full, identity_is_key, .. } in leaves {
        if !is_logged {
            return Err(format!("the table {name} is unlogged, so its changes cannot be read"));
        }
        if !identity_is_full && !identity_is_key {
            return Err(format!(
                "the replica identity of {name} is not its primary key, so the log would not name \
                 the rows that are deleted. Run `ALTER TABLE {name} REPLICA IDENTITY FULL`"
            ));
        }
    }
    let lacking =
        leaves.iter().filter(|leaf| !leaf.identity_is_full && unchanged == Unchanged::Fill);
    let lacking: Vec<_> =
        lacking.filter_map(|leaf| Some((&leaf.qualified, leaf.large_column.as_ref()?))).collect();
    let Some((name, column)) = lacking.first() else { return Ok(()) };
    let alter = |(name, _): &(&String, _)| format!("ALTER TABLE {name} REPLICA IDENTITY FULL");
    Err(format!(
        "the column `{column}` of {name} can have large values, which the log lacks when an update \
         leaves them alone. Run `{}`, or say `unchanged: omit` for records without them",
        Vec::from_iter(lacking.iter().map(alter)).join("; ")
    ))
}
