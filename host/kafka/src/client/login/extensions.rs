//! SASL extensions: names and values that go to the broker beside the token (RFC 7628).

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context as _, ensure};

#[derive(Clone, Default)]
pub struct Extensions(BTreeMap<String, String>);

impl Extensions {
    /// librdkafka reads this property only for tokens that it fetches itself, so we read it instead.
    pub const PROPERTY: &str = "sasl.oauthbearer.extensions";

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

/// Reads `name=value,name=value`. An error quotes no value, since it may be a secret.
impl FromStr for Extensions {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let mut extensions = BTreeMap::new();
        for (number, item) in (1..).zip(text.split(',')).filter(|(_, it)| !it.trim().is_empty()) {
            let (name, value) = item
                .split_once('=')
                .with_context(|| format!("item {number} is not `name=value`"))?;
            let (name, value) = (name.trim(), value.trim());
            ensure!(
                !name.is_empty()
                    && name.bytes().all(|it| it.is_ascii_alphabetic())
                    && name != "auth",
                "the name of item {number} must be of the letters a-z and A-Z, and not `auth`"
            );
            ensure!(
                !value.is_empty() && value.bytes().all(|it| it.is_ascii_graphic() || it == b' '),
                "`{name}` needs a value of printable ASCII"
            );
            let is_new = extensions.insert(name.to_owned(), value.to_owned()).is_none();
            ensure!(is_new, "`{name}` is given twice");
        }
        Ok(Self(extensions))
    }
}
