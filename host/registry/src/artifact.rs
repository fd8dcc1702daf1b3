//! How a plugin is laid out in a registry: the CNCF's Wasm OCI artifact, which is a manifest, a config
//! and one layer with the file as it is.

use oci_client::manifest::{OCI_IMAGE_MEDIA_TYPE, OciManifest, WASM_LAYER_MEDIA_TYPE};
use serde_json::{Value, json};
use wasmparser::{Parser, Payload};

use crate::Error;
use crate::digest::Digest;
use crate::error::printable;

const CONFIG_TYPE: &str = "application/vnd.wasm.config.v0+json";
const LAYER_TYPE: &str = "application/wasm";
/// The annotation by which other clients name the file that they pull.
const TITLE: &str = "org.opencontainers.image.title";
/// Other clients require a time, and the real one would give each push another digest.
const CREATED: &str = "1970-01-01T00:00:00Z";

/// What the OCI distribution specification expects every registry and client to accept.
const MAX_MANIFEST: usize = 4 << 20;
/// The largest file that the sandbox loads.
const MAX_PLUGIN: usize = 256 << 20;

/// What is pushed beside a plugin. It depends on nothing but the plugin.
pub(crate) struct Artifact {
    pub config: Vec<u8>,
    pub manifest: Vec<u8>,
}

impl Artifact {
    /// `name` and `version` are those with which the plugin describes itself.
    pub fn of(plugin: &[u8], name: &str, version: &str) -> Result<Self, Error> {
        let mut config = json!({
            "created": CREATED,
            "architecture": "wasm",
            "os": "wasip1",
            "layerDigests": [Digest::of(plugin).to_string()],
        });
        if Parser::is_component(plugin) {
            config["os"] = "wasip2".into();
            config["component"] = interfaces(plugin).map_err(|error| {
                Error::invalid(format!("the file is cut short or corrupt: {error}"))
            })?;
        }
        let config = config.to_string().into_bytes();

        let mut layer = descriptor(LAYER_TYPE, plugin);
        layer["annotations"] = json!({TITLE: "processor.wasm"});
        let mut annotations = json!({TITLE: name});
        if !version.is_empty() {
            annotations["org.opencontainers.image.version"] = version.into();
        }
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": OCI_IMAGE_MEDIA_TYPE,
            "config": descriptor(CONFIG_TYPE, &config),
            "layers": [layer],
            "annotations": annotations,
        });
        Ok(Self { config, manifest: manifest.to_string().into_bytes() })
    }
}

fn descriptor(media_type: &str, content: &[u8]) -> Value {
    let digest = Digest::of(content).to_string();
    json!({"mediaType": media_type, "digest": digest, "size": content.len()})
}

/// What a component exports and imports.
fn interfaces(component: &[u8]) -> wasmparser::Result<Value> {
    let (mut exports, mut imports) = (Vec::new(), Vec::new());
    // The parser also visits the modules and components that are nested in this one.
    let mut depth = 0;
    for payload in Parser::new(0).parse_all(component) {
        match payload? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentExportSection(section) if depth == 1 => {
                for export in section {
                    exports.push(export?.name.name);
                }
            }
            Payload::ComponentImportSection(section) if depth == 1 => {
                for import in section {
                    imports.push(import?.name.name);
                }
            }
            _ => {}
        }
    }
    Ok(json!({"exports": exports, "imports": imports}))
}

/// What a manifest says about the plugin's file.
pub(crate) struct Layer {
    pub digest: Digest,
    pub size: usize,
}

impl Layer {
    /// Any config is accepted, since other tools write their own and nothing in it is needed.
    pub fn of(manifest: &[u8]) -> Result<Self, Error> {
        if manifest.len() > MAX_MANIFEST {
            let most = MAX_MANIFEST >> 20;
            return Err(Error::invalid(format!("its manifest is larger than {most} MiB")));
        }
        let no_plugin = |what: &str| {
            Error::invalid(format!("it is {what}, not a Wasm artifact"))
                .help("`headrace push` puts a plugin into a registry")
        };
        let manifest = match serde_json::from_slice(manifest) {
            Ok(OciManifest::Image(manifest)) => manifest,
            Ok(OciManifest::ImageIndex(_)) => {
                return Err(no_plugin("an index of container images"));
            }
            Err(_) => return Err(no_plugin("a manifest of an unknown kind")),
        };

        let mut layers = manifest.layers.iter();
        // The second type is what tools wrote before there was a standard.
        let is_wasm = |kind: &str| kind == LAYER_TYPE || kind == WASM_LAYER_MEDIA_TYPE;
        let Some(layer) = layers.find(|layer| is_wasm(&layer.media_type)) else {
            let kind = manifest.artifact_type.as_ref().unwrap_or(&manifest.config.media_type);
            return Err(no_plugin(&match kind.contains(".image.") {
                true => "a container image".to_owned(),
                false => format!("an artifact of type `{}`", printable(kind)),
            }));
        };
        if layers.any(|layer| is_wasm(&layer.media_type)) {
            return Err(Error::invalid("it has several Wasm layers, and a plugin is one file"));
        }
        let digest = Digest::parse(&layer.digest)
            .ok_or_else(|| Error::invalid("its layer does not have a SHA-256 digest"))?;
        match usize::try_from(layer.size) {
            Ok(size) if size <= MAX_PLUGIN => Ok(Self { digest, size }),
            _ => Err(Error::invalid(format!(
                "its layer has {} bytes, and a plugin can have up to {} MiB",
                layer.size,
                MAX_PLUGIN >> 20
            ))),
        }
    }
}
