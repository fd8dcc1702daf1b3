//! A node's compiled schemas: the one in the flow file, and those that it has fetched from a registry.

use std::collections::HashMap;
use std::rc::Rc;

use headrace_sdk::{Context, Error, Record, Refusal, Result, Secret, Session};

use crate::frame::{Part, SchemaId};
use crate::registry::{LARGEST_ID, Registry, Version, has_versions};
use crate::rules::{self, Direction};

/// A schema's text, and the named texts that it refers to, each after those that it needs itself.
#[derive(PartialEq)]
pub struct Source {
    pub text: String,
    pub references: Vec<(String, String)>,
}

/// A format that has schemas.
pub trait Format {
    /// The Schema Registry's name for the format.
    const SCHEMA_TYPE: &'static str;
    type Schema;

    fn compile(&self, source: &Source) -> Result<Self::Schema, String>;
}

/// The properties that say where a node's schemas come from.
pub struct SchemaSettings {
    pub schema: Option<Source>,
    pub schema_id: Option<u32>,
    pub subject: Option<String>,
    pub registry: Option<String>,
    pub registry_user: Option<String>,
    pub registry_password: Option<Secret>,
}

/// The schema that the flow names, for writing and for data that names none.
pub(crate) struct Chosen<S> {
    pub(crate) schema: Rc<S>,
    pub(crate) number: Option<SchemaId>,
    /// Older registries give none.
    pub(crate) guid: Option<SchemaId>,
}

/// Schemas by their ids. The reason why a schema cannot be used is kept too, so that it is fetched only once.
type ById<S> = HashMap<SchemaId, Result<Rc<S>>>;

pub struct Schemas<F: Format> {
    pub(crate) format: F,
    direction: Direction,
    own: Option<(Rc<F::Schema>, Source)>,
    id: Option<u32>,
    subject: Option<String>,
    registry: Option<Registry>,
    chosen: Option<Result<Chosen<F::Schema>>>,
    /// For each topic, because two topics can belong to different contexts, which use the same ids.
    fetched: HashMap<String, ById<F::Schema>>,
}

impl<F: Format> Schemas<F> {
    pub fn new(format: F, direction: Direction, settings: SchemaSettings) -> Result<Self, Refusal> {
        settings.check()?;
        let compile = |source| format.compile(&source).map(|schema| (Rc::new(schema), source));
        let own = settings.schema.map(compile).transpose();
        let own = own.map_err(|cause| format!("`schema`: {cause}"))?;
        let login = settings.registry_user.zip(settings.registry_password);
        let registry = settings.registry.map(|url| Registry::new(&url, login)).transpose()?;
        Ok(Self {
            format,
            direction,
            own,
            id: settings.schema_id,
            subject: settings.subject,
            registry,
            chosen: None,
            fetched: HashMap::new(),
        })
    }

    /// The schema for this part of a record, which names it by `id`.
    pub fn named_by(&mut self, record: Record, part: Part, id: SchemaId) -> Result<Rc<F::Schema>> {
        // Only a registry can tell whether a GUID and a number name the same schema.
        let is_comparable = matches!(id, SchemaId::Number(_)) || self.registry.is_none();
        if let Some(expected) = self.id.filter(|&it| is_comparable && SchemaId::Number(it) != id) {
            return Err(other_schema(id, expected));
        }
        if let Some((schema, _)) = &self.own {
            return Ok(schema.clone());
        }
        let topic = record.attribute("kafka.topic").filter(|_| self.subject.is_none());
        let topic = topic.unwrap_or_default();
        if let Some(known) = self.fetched.get(topic).and_then(|schemas| schemas.get(&id)) {
            return known.clone();
        }

        let (registry, session) = (self.registry(), record.session());
        let version = match topic {
            "" => registry.by_id(session, id, self.subject.as_deref())?,
            topic => registry.by_id_in_likely_subject(session, id, &part.subject_of(topic))?,
        };
        let source = registry.source(session, &version)?;
        let schema = match (id, self.id) {
            (SchemaId::Guid(_), Some(expected))
                if source != self.source_of(session, expected)? =>
            {
                Err(other_schema(id, expected))
            }
            _ => self.check_rules(&version).and_then(|()| self.compile(&version, &source)),
        };
        self.fetched.entry(topic.to_owned()).or_default().insert(id, schema.clone());
        schema
    }

    /// Whether the flow gives an id, or a subject in which one can be found.
    pub(crate) fn has_id(&self) -> bool {
        self.id.is_some() || self.subject.as_deref().is_some_and(has_versions)
    }

    /// The schema for data that names none, if the flow names one.
    pub fn for_unframed_data(&mut self, session: &Session) -> Result<Option<Rc<F::Schema>>> {
        if self.own.is_none() && !self.has_id() {
            return Ok(None);
        }
        Ok(Some(self.chosen(session)?.schema.clone()))
    }

    pub(crate) fn chosen(&mut self, session: &Session) -> Result<Chosen<F::Schema>> {
        let chosen = match &self.chosen {
            Some(chosen) => chosen,
            None => {
                // The flow chose this schema, so it is never the record's fault if it cannot be had.
                let chosen = self.choose(session).map_err(Error::transient)?;
                self.chosen.insert(chosen)
            }
        };
        let chosen = chosen.as_ref().map_err(Error::clone)?;
        Ok(Chosen { schema: chosen.schema.clone(), ..*chosen })
    }

    /// The outer error is one that may pass. The inner one is that of a rule, which refuses every record.
    fn choose(&self, session: &Session) -> Result<Result<Chosen<F::Schema>>> {
        let number = self.id.map(SchemaId::Number);
        if let (Some((schema, _)), None) = (&self.own, &self.registry) {
            return Ok(Ok(Chosen { schema: schema.clone(), number, guid: None }));
        }
        let (registry, subject) = (self.registry(), self.subject.as_deref());
        let mut version = match number {
            Some(id) => registry.by_id(session, id, subject)?,
            None => {
                registry.latest(session, subject.expect("the flow names an id or a subject"))?
            }
        };
        // A rule is added to a subject as a new version of the same text, so the latest version's rules count even
        // if the flow's own text is found as an earlier one.
        let mut rules = self.check_rules(&version);
        let schema = match &self.own {
            Some((schema, source)) => {
                version = registry.look_up(session, &version, source, F::SCHEMA_TYPE)?;
                rules = rules.and_then(|()| self.check_rules(&version));
                schema.clone()
            }
            None => self.compile(&version, &registry.source(session, &version)?)?,
        };
        Ok(rules.map(|()| Chosen { schema, number: Some(version.id), guid: version.guid() }))
    }

    fn registry(&self) -> &Registry {
        self.registry.as_ref().expect("a flow with no schema has a registry")
    }

    fn source_of(&self, session: &Session, id: u32) -> Result<Source> {
        let registry = self.registry();
        let version = registry.by_id(session, SchemaId::Number(id), self.subject.as_deref());
        version.and_then(|version| registry.source(session, &version)).map_err(Error::transient)
    }

    fn check_rules(&self, version: &Version) -> Result {
        rules::check(version.rule_set(), self.direction, &format!("schema {}", version.id))
    }

    fn compile(&self, version: &Version, source: &Source) -> Result<Rc<F::Schema>> {
        let (id, found) = (version.id, version.schema_type());
        if found != F::SCHEMA_TYPE {
            return Err(Error::invalid(format!("schema {id} is {found}, not {}", F::SCHEMA_TYPE)));
        }
        self.format.compile(source).map(Rc::new).or_invalid(format_args!("schema {id}"))
    }
}

fn other_schema(found: SchemaId, expected: u32) -> Error {
    Error::invalid(format!("the data has schema {found}, and `schema-id` is {expected}"))
}

impl SchemaSettings {
    fn check(&self) -> Result<(), &'static str> {
        let (schema, registry) = (self.schema.is_some(), self.registry.is_some());
        let (id, subject) = (self.schema_id.is_some(), self.subject.is_some());
        first_fault([
            (!schema && !registry, "give a `schema`, or a `registry` to fetch it from"),
            (subject && !registry, "`subject` needs a `registry`"),
            (
                schema && self.subject.as_deref().is_some_and(|it| !has_versions(it)),
                "`subject` names only a context, and `schema` must be found in a subject",
            ),
            (
                schema && registry && (id || !subject),
                "give `schema` or `registry`: both are only for finding a `subject`'s id",
            ),
            (
                registry && self.schema_id > Some(LARGEST_ID),
                "`schema-id` is larger than any id that a registry gives",
            ),
            (
                self.registry_user.is_some() != self.registry_password.is_some(),
                "give both `registry-user` and `registry-password`, or neither",
            ),
        ])
    }
}

/// The message of the first fault that is found.
pub(crate) fn first_fault<const N: usize>(faults: [(bool, &str); N]) -> Result<(), &str> {
    faults.into_iter().find(|(found, _)| *found).map_or(Ok(()), |(_, message)| Err(message))
}
