//! What the `avro` and `protobuf` plugins share: Confluent's wire format, and where a schema comes from.

mod registry;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use headrace_sdk::{Context, Error, ErrorKind, Record, Refusal, Result, SUCCESS, Secret};

use registry::Registry;

headrace_sdk::choices! {
    /// What to convert.
    pub enum Part {
        /// The content.
        Value = "value",
        /// The key.
        Key = "key",
    }
}

headrace_sdk::choices! {
    /// What comes before the encoded data.
    pub enum Framing {
        /// A zero byte and the schema's id.
        Confluent = "confluent",
        /// Nothing.
        None = "none",
    }
}

/// Declares a plugin's `Config`: its own properties, and after them those that both plugins have.
#[macro_export]
macro_rules! properties {
    ($(#[doc = $doc:literal])* struct Config { $($own:tt)* }) => {
        headrace_sdk::properties! {
            $(#[doc = $doc])*
            struct Config {
                $($own)*
                /// Whether to convert the content or the key. For both, use two nodes. A tombstone's content, and a
                /// missing key, stay as they are.
                part: $crate::Part = "value",
                /// `confluent` is a zero byte and the schema's id before the data, and `none` is the data alone.
                framing: $crate::Framing = "confluent",
                /// The URL of a Schema Registry, which the node's `allow.http` must name. Schemas and their references
                /// are fetched once, and none is registered. While it cannot answer, the node yields.
                registry: Option<String>,
                /// The user for the registry's basic authentication.
                registry_user: Option<String>,
                /// The user's password.
                registry_password: Option<headrace_sdk::Secret>,
                /// Write with this subject's latest version, as of the node's start. With `schema`, write with the id
                /// that this schema has in the subject.
                subject: Option<String>,
                /// The id to write. When converting to JSON, data with another id is `invalid`.
                schema_id: Option<u32>,
            }
        }

        impl Config {
            fn settings(self, to_json: bool, schema: Option<$crate::Source>) -> $crate::Settings {
                let Self { part, framing, registry, registry_user, registry_password, subject, schema_id, .. } = self;
                $crate::Settings { to_json, part, framing, schema, schema_id, subject, registry, registry_user, registry_password }
            }
        }
    };
}

/// A schema's text, and the named texts that it refers to, each after those that it needs itself.
pub struct Source {
    pub text: String,
    pub references: Vec<(String, String)>,
}

/// A format that has schemas.
pub trait Codec {
    /// The Schema Registry's name for the format.
    const SCHEMA_TYPE: &'static str;
    type Schema;

    fn compile(&self, source: &Source) -> Result<Self::Schema, String>;
    /// Appends the JSON of `data`, which is what follows the schema's id.
    fn decode(&self, schema: &Self::Schema, data: &[u8], out: &mut Vec<u8>) -> Result;
    /// Appends what follows the schema's id.
    fn encode(&self, schema: &Self::Schema, json: &str, out: &mut Vec<u8>) -> Result;
}

/// The properties that both plugins have.
pub struct Settings {
    pub to_json: bool,
    pub part: Part,
    pub framing: Framing,
    pub schema: Option<Source>,
    pub schema_id: Option<u32>,
    pub subject: Option<String>,
    pub registry: Option<String>,
    pub registry_user: Option<String>,
    pub registry_password: Option<Secret>,
}

pub struct Converter<C: Codec> {
    codec: C,
    to_json: bool,
    part: Part,
    framed: bool,
    /// The flow's own schema, and its text.
    given: Option<(Rc<C::Schema>, String)>,
    /// The id to write, once known, or the only one to read with the flow's own schema.
    id: Option<u32>,
    subject: Option<String>,
    registry: Option<Registry>,
    fetched: HashMap<u32, Rc<C::Schema>>,
}

impl<C: Codec> Converter<C> {
    pub fn new(codec: C, settings: Settings) -> Result<Self, Refusal> {
        settings.check()?;
        let compile =
            |source: Source| codec.compile(&source).map(|schema| (Rc::new(schema), source.text));
        let given = settings
            .schema
            .map(compile)
            .transpose()
            .map_err(|cause| format!("`schema`: {cause}"))?;
        let login = settings.registry_user.zip(settings.registry_password);
        Ok(Self {
            codec,
            to_json: settings.to_json,
            part: settings.part,
            framed: settings.framing == Framing::Confluent,
            given,
            id: settings.schema_id,
            subject: settings.subject,
            registry: settings
                .registry
                .map(|url| Registry::new(&url, login, C::SCHEMA_TYPE))
                .transpose()?,
            fetched: HashMap::new(),
        })
    }

    /// Converts one record, which may be a tombstone. While the registry cannot answer, the node yields.
    pub fn process(&mut self, record: Record) -> Result {
        let result = match (self.part, record.is_tombstone()) {
            (Part::Value, false) => {
                record.emit_with(SUCCESS, |out| self.convert(record, record.content(), out))
            }
            (Part::Key, _) if let Some(key) = record.key() => {
                let mut out = Vec::new();
                self.convert(record, key, &mut out).map(|()| record.transfer(SUCCESS).set_key(out))
            }
            _ => Ok(record.transfer(SUCCESS)),
        };
        match result {
            Err(error) if error.kind() == ErrorKind::Transient => {
                record.session().postpone(None, &error.to_string())
            }
            other => _ = other?,
        }
        Ok(())
    }

    fn convert(&mut self, record: Record, data: &[u8], out: &mut Vec<u8>) -> Result {
        if self.to_json {
            let (schema, data) = self.schema_to_read(record, data)?;
            return self.codec.decode(&schema, data, out);
        }
        let json = str::from_utf8(data).or_invalid("the JSON is not UTF-8")?;
        let json = json.strip_prefix('\u{feff}').unwrap_or(json);
        // The flow chose this schema, so that it cannot be had is never the record's fault.
        let schema = self.schema_to_write(record).map_err(Error::transient)?;
        if let Some(id) = self.id.filter(|_| self.framed) {
            out.push(0);
            out.extend(id.to_be_bytes());
        }
        self.codec.encode(&schema, json, out)
    }

    fn schema_to_read<'d>(
        &mut self,
        record: Record,
        data: &'d [u8],
    ) -> Result<(Rc<C::Schema>, &'d [u8])> {
        if !self.framed {
            return Ok((self.schema_to_write(record).map_err(Error::transient)?, data));
        }
        let &[0, a, b, c, d, ref data @ ..] = data else {
            return Err(Error::invalid(
                "the data does not start with a zero byte and a schema's id: if it has none, set `framing: none`",
            ));
        };
        let id = u32::from_be_bytes([a, b, c, d]);
        if let Some(expected) = self.id.filter(|&expected| expected != id) {
            return Err(Error::invalid(format!(
                "the data has schema {id}, and `schema-id` is {expected}"
            )));
        }
        Ok((self.schema(record, id)?, data))
    }

    fn schema_to_write(&mut self, record: Record) -> Result<Rc<C::Schema>> {
        if let (None, Some(subject), Some(registry)) = (self.id, &self.subject, &self.registry) {
            let text = self.given.as_ref().map(|(_, text)| text.as_str());
            self.id = Some(registry.id_in(record.session(), subject, text)?);
        }
        self.schema(record, self.id.unwrap_or_default())
    }

    fn schema(&mut self, record: Record, id: u32) -> Result<Rc<C::Schema>> {
        if let Some((schema, _)) = &self.given {
            return Ok(schema.clone());
        }
        Ok(match self.fetched.entry(id) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(unknown) => {
                let registry =
                    self.registry.as_ref().expect("a flow with no schema has a registry");
                let schema = self.codec.compile(&registry.schema(record.session(), id)?);
                unknown.insert(Rc::new(schema.or_invalid(format_args!("schema {id}"))?)).clone()
            }
        })
    }
}

impl Settings {
    fn check(&self) -> Result<(), &'static str> {
        let (schema, registry) = (self.schema.is_some(), self.registry.is_some());
        let (id, subject) = (self.schema_id.is_some(), self.subject.is_some());
        let framed = self.framing == Framing::Confluent;
        let reads_ids = self.to_json && framed;
        let faults = [
            (!schema && !registry, "give a `schema`, or a `registry` to fetch it from"),
            (subject && !registry, "`subject` needs a `registry`"),
            (subject && id, "give `subject` or `schema-id`, not both"),
            (
                subject && reads_ids,
                "`subject` is not needed to convert to JSON: each record names its schema",
            ),
            (
                schema && registry && !subject,
                "give `schema` or `registry`: both are only for finding a `subject`'s id",
            ),
            (
                !schema && !reads_ids && !id && !subject,
                "say which of the registry's schemas: give `subject` or `schema-id`",
            ),
            (
                framed && !reads_ids && !id && !subject,
                "Confluent's framing needs the schema's id: give `schema-id`, or `registry` and `subject`, or `framing: none`",
            ),
            (
                self.registry_user.is_some() != self.registry_password.is_some(),
                "give both `registry-user` and `registry-password`, or neither",
            ),
        ];
        faults.into_iter().find(|(found, _)| *found).map_or(Ok(()), |(_, message)| Err(message))
    }
}
