//! Putting a plugin into a registry.

use oci_client::RegistryOperation;

use crate::artifact::Artifact;
use crate::connection::{Connection, PATIENCE};
use crate::digest::Digest;
use crate::{Error, Reference};

/// Pushes a plugin, which describes itself by `name` and `version`, and returns the reference by digest.
///
/// The manifest goes last, so the tag moves only once the whole plugin is there.
pub fn push(
    plugin: Vec<u8>,
    (name, version): (&str, &str),
    tag: &Reference,
) -> Result<Reference, Error> {
    let Artifact { config, manifest } = Artifact::of(&plugin, name, version)?;
    let pinned = tag.pinned(Digest::of(&manifest));
    let connection = Connection::open(tag, RegistryOperation::Push, PATIENCE)?;
    // The small blob comes first, so that a denial is reported before a long upload.
    connection.put_blob(config)?;
    connection.put_blob(plugin)?;
    connection.put_manifest(manifest)?;
    Ok(pinned)
}
