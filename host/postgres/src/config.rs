//! What the flow file says under `postgres`.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, ensure};
use headrace_connector::{Context, Secret, Source, SourceAbilities, SourceConnector, TableSource};
use headrace_core::Blobs;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::source::SlotSource;
use crate::table_feed::TableFeed;
use crate::table_name::TableName;
use crate::url::{self, Server};

/// Reads each table's rows, and then its changes by logical replication.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct PostgresSourceConfig {
    /// `postgres://USER:PASSWORD@HOST/DATABASE`.
    pub url: Secret,
    /// Each is a name or `schema.name`, and needs a primary key.
    pub tables: Vec<String>,
    /// The name of the replication slot, and of its publication. A source that feeds tables has
    /// none, and every other source needs one.
    pub slot: Option<String>,
    /// What a record has for a large value that an update left alone: `fill` (the default) takes it
    /// from the old row, which needs `REPLICA IDENTITY FULL`, and `omit` leaves its column out.
    #[serde(default)]
    #[schemars(with = "Option<Unchanged>")]
    pub unchanged: Unchanged,
    /// Whether to `stop` at a TRUNCATE (the default), or to `skip` it.
    #[serde(default)]
    #[schemars(with = "Option<Truncate>")]
    pub truncate: Truncate,
    /// Whether a `json` or `jsonb` value is `nested` in the record (the default), or is a string of
    /// its `text`, in which JSON's null differs from SQL's.
    #[serde(default)]
    #[schemars(with = "Option<JsonForm>")]
    pub json: JsonForm,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Unchanged {
    #[default]
    Fill,
    Omit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Truncate {
    #[default]
    Stop,
    Skip,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum JsonForm {
    #[default]
    Nested,
    Text,
}

/// The checked settings, but for `slot`.
pub struct Settings {
    pub node: Arc<str>,
    pub server: Server,
    pub tables: Vec<TableName>,
    pub unchanged: Unchanged,
    pub truncate: Truncate,
    pub json: JsonForm,
    pub feeds_tables: bool,
    pub blobs: Arc<dyn Blobs>,
}

impl SourceConnector for PostgresSourceConfig {
    fn open(&self, context: &Context) -> anyhow::Result<Box<dyn Source>> {
        let settings = self.settings(context)?;
        let slot = self.slot.clone().context(
            "it needs a `slot`: a name of its own, under which PostgreSQL keeps its position",
        )?;
        let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_');
        ensure!(
            (1..=63).contains(&slot.len()) && slot.bytes().all(is_allowed),
            "`slot` must be 1 to 63 lower-case letters, digits and underscores, not `{}`",
            slot.escape_debug()
        );
        Ok(Box::new(SlotSource { settings, slot, bookmarks: context.bookmarks.clone() }))
    }

    fn open_for_tables(&self, context: &Context) -> anyhow::Result<Box<dyn TableSource>> {
        ensure!(
            self.slot.is_none(),
            "it feeds a table, so each host copies the rows through a temporary slot: remove `slot`"
        );
        ensure!(
            self.unchanged == Unchanged::Fill,
            "it feeds a table, which keeps whole rows, so it cannot have `unchanged: omit`"
        );
        Ok(Box::new(TableFeed { settings: self.settings(context)? }))
    }

    fn abilities(&self, _: &Path) -> SourceAbilities {
        SourceAbilities {
            can_read_again: true,
            commits_elsewhere: self.slot.is_some(),
            ..SourceAbilities::default()
        }
    }
}

impl PostgresSourceConfig {
    fn settings(&self, context: &Context) -> anyhow::Result<Settings> {
        let url = self.url.expose().trim();
        ensure!(
            matches!(url.split_once("://"), Some(("postgres" | "postgresql", _))),
            "`url` must be `postgres://USER:PASSWORD@HOST/DATABASE`"
        );
        ensure!(!self.tables.is_empty(), "`tables` is empty");
        Ok(Settings {
            node: context.node.clone(),
            server: url::parse(url, &context.base)?,
            tables: self.tables.iter().map(|it| TableName::parse(it)).collect::<Result<_, _>>()?,
            unchanged: self.unchanged,
            truncate: self.truncate,
            json: self.json,
            feeds_tables: self.slot.is_none(),
            blobs: context.blobs.clone(),
        })
    }
}
