//! Converts a record's key or content between JSON and a format that has schemas.

use headrace_sdk::{Context, Record, Refusal, Result, SUCCESS};

use crate::frame::{Frame, Part};
use crate::only_id::OnlyId;
use crate::rules::Direction;
use crate::schemas::{Format, SchemaSettings, Schemas, first_fault};
use crate::yield_if_transient;

headrace_sdk::choices! {
    /// Where the id of the schema is written.
    pub enum Framing {
        /// Before the data.
        Confluent = "confluent",
        /// In a header.
        Header = "header",
        /// Nowhere.
        None = "none",
    }
}

/// A format that converts to and from JSON.
pub trait Codec: Format {
    /// The attribute that carries what the JSON leaves unsaid, from [`Self::decode`] to [`Self::encode`].
    fn attribute(&self) -> Option<&'static str> {
        None
    }

    /// What follows the schema's id, before the data or in the header.
    fn after_id<'s>(&self, _schema: &'s Self::Schema) -> &'s [u8] {
        &[]
    }

    /// Appends the JSON of `data`, and returns the value for [`Self::attribute`]. If the schema's id came from a
    /// header, `rest_of_header` is what followed it there.
    fn decode(
        &self,
        schema: &Self::Schema,
        rest_of_header: Option<&[u8]>,
        data: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<Option<String>>;

    /// Appends the data that `json` stands for.
    fn encode(
        &self,
        schema: &Self::Schema,
        json: &str,
        attribute: Option<&str>,
        out: &mut Vec<u8>,
    ) -> Result;
}

pub struct Converter<C: Codec> {
    schemas: Schemas<C>,
    direction: Direction,
    part: Part,
    framing: Framing,
    /// It is there if the flow gives a schema to read framed data with, and does not say which ids that has.
    only_id: Option<OnlyId>,
}

/// What a conversion makes besides the data. Each replaces what the record had, which described the old data.
#[derive(Default)]
struct Metadata {
    header: Option<Vec<u8>>,
    attribute: Option<String>,
}

impl<C: Codec> Converter<C> {
    pub fn new(
        codec: C,
        direction: Direction,
        part: Part,
        framing: Framing,
        any_schema_id: bool,
        settings: SchemaSettings,
    ) -> Result<Self, Refusal> {
        let (schema, subject) = (settings.schema.is_some(), settings.subject.is_some());
        let framed = framing != Framing::None;
        let reads_ids = direction == Direction::Read && framed;
        let schemas = Schemas::new(codec, direction, settings)?;
        let has_id = schemas.has_id();
        first_fault([
            (
                schema && subject && reads_ids,
                "`subject` is not needed to convert to JSON with a `schema`",
            ),
            (
                any_schema_id && (!schema || !reads_ids || has_id),
                "`any-schema-id` is only for converting framed data to JSON with a `schema` and no `schema-id`",
            ),
            (
                subject && !reads_ids && !has_id,
                "`subject` names only a context: add the subject's name, or give `schema-id`",
            ),
            (
                !schema && !reads_ids && !has_id,
                "say which of the registry's schemas: give `subject` or `schema-id`",
            ),
            (
                framed && !reads_ids && !has_id,
                "Confluent's framing needs the schema's id: give `schema-id`, or `registry` and `subject`, or `framing: none`",
            ),
        ])?;
        let only_id = (schema && reads_ids && !has_id && !any_schema_id).then(OnlyId::default);
        Ok(Self { schemas, direction, part, framing, only_id })
    }

    /// Converts one record, which may be a tombstone. While the registry cannot answer, the node yields.
    pub fn process(&mut self, record: Record) -> Result {
        yield_if_transient(record, self.convert_part(record))
    }

    fn convert_part(&mut self, record: Record) -> Result {
        let (part, mut metadata) = (self.part, Metadata::default());
        let mut convert = |bytes: &[u8], out: &mut Vec<u8>| {
            metadata = match self.direction {
                Direction::Read => self.read(record, bytes, out)?,
                Direction::Write => self.write(record, bytes, out)?,
            };
            Ok(())
        };
        let output = match part {
            Part::Value if !record.is_tombstone() => {
                record.emit_with(SUCCESS, |out| convert(record.content(), out))?
            }
            Part::Key if let Some(key) = record.key() => {
                let mut out = Vec::new();
                convert(key, &mut out)?;
                record.transfer(SUCCESS).set_key(out)
            }
            _ => {
                record.transfer(SUCCESS);
                return Ok(());
            }
        };
        part.replace_header(record, output, metadata.header.as_deref());
        match (self.schemas.format.attribute(), metadata.attribute) {
            (Some(name), Some(value)) => _ = output.set_attribute(name, value),
            (Some(name), None) if record.attribute(name).is_some() => {
                _ = output.remove_attribute(name);
            }
            _ => {}
        }
        Ok(())
    }

    fn read(&mut self, record: Record, bytes: &[u8], out: &mut Vec<u8>) -> Result<Metadata> {
        if self.framing == Framing::None {
            let schema = self.schemas.chosen(record.session())?.schema;
            let attribute = self.schemas.format.decode(&schema, None, bytes, out)?;
            return Ok(Metadata { header: None, attribute });
        }
        let Frame { id, rest_of_header, data } = Frame::find(record, self.part, bytes)?.or_invalid(
            "no schema's id is before the data or in a header: if the data has none, set `framing: none`",
        )?;
        let schema = self.schemas.named_by(record, self.part, id)?;
        let attribute = self.schemas.format.decode(&schema, rest_of_header, data, out)?;
        if let Some(only_id) = &mut self.only_id {
            only_id.admit(id)?;
        }
        Ok(Metadata { header: None, attribute })
    }

    fn write(&mut self, record: Record, bytes: &[u8], out: &mut Vec<u8>) -> Result<Metadata> {
        let json = str::from_utf8(bytes).or_invalid("the JSON is not UTF-8")?;
        let json = json.strip_prefix('\u{feff}').unwrap_or(json);
        let chosen = self.schemas.chosen(record.session())?;
        let codec = &self.schemas.format;

        let mut header = None;
        let frame = match self.framing {
            Framing::Confluent => chosen.number.map(|id| (id, &mut *out)),
            Framing::Header => {
                chosen.guid.or(chosen.number).map(|id| (id, header.insert(Vec::new())))
            }
            Framing::None => None,
        };
        if let Some((id, place)) = frame {
            id.write(place);
            place.extend_from_slice(codec.after_id(&chosen.schema));
        }
        let attribute = codec.attribute().and_then(|name| record.attribute(name));
        codec.encode(&chosen.schema, json, attribute, out)?;
        Ok(Metadata { header, attribute: None })
    }
}
