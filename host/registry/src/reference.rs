//! `oci://REGISTRY/NAME:TAG` and `oci://REGISTRY/NAME@sha256:...`.
//!
//! Docker's parser, which oci-client shares, fills in Docker Hub for a missing registry and `latest` for
//! a missing tag. A typing mistake could then run a stranger's code, so this one fills in nothing.

use std::fmt;
use std::str::FromStr;

use url::Host;

use crate::Error;
use crate::digest::Digest;

/// What every reference begins with.
pub const SCHEME: &str = "oci://";

const FORMS: &str = "write oci://REGISTRY/NAME:TAG or oci://REGISTRY/NAME@sha256:DIGEST";
const MAX_NAME: usize = 255;
const MAX_TAG: usize = 128;

/// Where a plugin is in a registry.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    /// The host in lower case, with its port if one was given.
    registry: String,
    is_loopback: bool,
    name: String,
    target: Target,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Target {
    Tag(String),
    Manifest(Digest),
}

impl Reference {
    pub fn is_tag(&self) -> bool {
        self.digest().is_none()
    }

    pub(crate) fn registry(&self) -> &str {
        &self.registry
    }

    pub(crate) fn is_loopback(&self) -> bool {
        self.is_loopback
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn tag(&self) -> Option<&str> {
        match &self.target {
            Target::Tag(tag) => Some(tag),
            Target::Manifest(_) => None,
        }
    }

    pub(crate) fn digest(&self) -> Option<&Digest> {
        match &self.target {
            Target::Tag(_) => None,
            Target::Manifest(digest) => Some(digest),
        }
    }

    /// The reference to this manifest under the same name.
    pub(crate) fn pinned(&self, manifest: Digest) -> Self {
        Self { target: Target::Manifest(manifest), ..self.clone() }
    }

    pub(crate) fn for_client(&self) -> oci_client::Reference {
        let (registry, name) = (self.registry.clone(), self.name.clone());
        match &self.target {
            Target::Tag(tag) => oci_client::Reference::with_tag(registry, name, tag.clone()),
            Target::Manifest(digest) => {
                oci_client::Reference::with_digest(registry, name, digest.to_string())
            }
        }
    }
}

impl FromStr for Reference {
    type Err = Error;

    /// With both a tag and a digest, the digest counts.
    fn from_str(text: &str) -> Result<Self, Error> {
        // A password may hold any character, so this comes before every message that quotes the text.
        if text.split_once('@').is_some_and(|(_, after)| after.contains('/')) {
            return Err(Error::invalid("a reference cannot hold a user name or a password")
                .help("give them to `docker login`, whose credentials Headrace uses"));
        }
        let fault = |what: &str| Error::invalid(format!("the reference `{text}` {what}"));
        let rest = text.strip_prefix(SCHEME);
        let rest = rest.ok_or_else(|| fault("does not begin with `oci://`").help(FORMS))?;

        let names_a_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let Some((registry, path)) = rest.split_once('/').filter(|it| names_a_host(it.0)) else {
            return Err(fault("needs both a registry and a name")
                .help(format!("{FORMS}, where REGISTRY has a dot or a port, or is `localhost`")));
        };
        let registry = registry.to_ascii_lowercase();
        let is_loopback = match host(&registry) {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            None => return Err(fault("has a registry that is not a HOST or a HOST:PORT")),
        };

        let (path, digest) = split_off(path, '@');
        let (name, tag) = split_off(path, ':');
        if !is_name(name) {
            return Err(fault("has a name that no registry accepts").help(
                "a name has lower-case letters and digits, with `/`, `.`, `_` or `-` between them",
            ));
        }
        let target = match (tag, digest) {
            (Some(tag), _) if !is_tag(tag) => {
                return Err(fault("has a tag that no registry accepts").help(format!(
                    "a tag has up to {MAX_TAG} letters, digits, `_`, `.` and `-`, and does not begin \
                     with the last two"
                )));
            }
            (_, Some(digest)) => Target::Manifest(Digest::parse(digest).ok_or_else(|| {
                fault("has a digest that is not `sha256:` and 64 hexadecimal digits")
            })?),
            (Some(tag), None) => Target::Tag(tag.to_owned()),
            (None, None) => return Err(fault("has neither a tag nor a digest").help(FORMS)),
        };
        Ok(Self { registry, is_loopback, name: name.to_owned(), target })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}/{}", self.registry, self.name)?;
        match &self.target {
            Target::Tag(tag) => write!(f, ":{tag}"),
            Target::Manifest(digest) => write!(f, "@{digest}"),
        }
    }
}

fn split_off(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(before, after)| (before, Some(after)))
}

/// The host of `HOST` or `HOST:PORT`.
fn host(registry: &str) -> Option<Host> {
    let is_port = |port: &str| !port.starts_with('+') && port.parse::<u16>().is_ok();
    let with_port = registry.rsplit_once(':').filter(|(_, port)| is_port(port));
    Host::parse(with_port.map_or(registry, |(host, _)| host)).ok()
}

/// The grammar is that of the OCI distribution specification.
fn is_name(name: &str) -> bool {
    let is_letter = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit();
    let is_separator =
        |text: &str| matches!(text, "." | "_" | "__") || text.bytes().all(|it| it == b'-');
    let is_part = |part: &str| {
        part.starts_with(is_letter)
            && part.ends_with(is_letter)
            && part.split(is_letter).all(is_separator)
    };
    name.len() <= MAX_NAME && name.split('/').all(is_part)
}

fn is_tag(tag: &str) -> bool {
    let is_word = |it: char| it.is_ascii_alphanumeric() || it == '_';
    tag.len() <= MAX_TAG
        && tag.starts_with(is_word)
        && tag.chars().all(|it| is_word(it) || it == '.' || it == '-')
}
