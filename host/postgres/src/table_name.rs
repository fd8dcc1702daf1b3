//! An entry of `tables`: `name` or `schema.name`, where either part may be in double quotes.

use std::fmt;

use anyhow::Context;

pub struct TableName {
    pub schema: Option<Identifier>,
    pub name: Identifier,
    written: String,
}

#[derive(Debug, PartialEq)]
pub struct Identifier {
    pub exact: String,
    /// What it also matches: its lower-case form, as in SQL, unless it was quoted.
    pub folded: String,
}

impl TableName {
    pub fn parse(written: &str) -> anyhow::Result<Self> {
        let parts = || {
            let (first, rest) = identifier(written)?;
            if rest.is_empty() {
                return Some((None, first));
            }
            let (second, rest) = identifier(rest.strip_prefix('.')?)?;
            rest.is_empty().then_some((Some(first), second))
        };
        let (schema, name) = parts().with_context(|| {
            format!(
                "`{}` in `tables` is neither a name nor `schema.name`. Put a part that has a dot \
                 in double quotes",
                written.replace('\0', "\\0")
            )
        })?;
        Ok(Self { schema, name, written: written.into() })
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

/// Reads the identifier that `text` begins with, and returns the rest too.
fn identifier(text: &str) -> Option<(Identifier, &str)> {
    let (exact, folded, rest) = match text.strip_prefix('"') {
        Some(mut rest) => {
            let mut name = String::new();
            loop {
                let (piece, after) = rest.split_once('"')?;
                name.push_str(piece);
                let Some(more) = after.strip_prefix('"') else { break (name.clone(), name, after) };
                name.push('"');
                rest = more;
            }
        }
        None => {
            let (name, rest) = text.split_at(text.find('.').unwrap_or(text.len()));
            (name.to_owned(), name.to_ascii_lowercase(), rest)
        }
    };
    (!exact.is_empty() && !exact.contains('\0')).then_some((Identifier { exact, folded }, rest))
}
