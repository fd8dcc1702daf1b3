use std::path::Path;

use anyhow::anyhow;
use headrace_plan::{PluginSource, open_sandbox, registry_problem};
use headrace_registry::{Puller, Reference};

use crate::exit::{Error, OrBadInput, Outcome, Status};
use crate::output;

/// Put a plugin into an OCI registry, and print its reference by digest
///
/// The plugin is loaded first, so a file that a flow could not load is refused. The same file always
/// gets the same digest. Credentials are those of `docker login`.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  headrace push clean/processor.wasm oci://registry.example.com/clean:1.4.0
  headrace push oci://registry.example.com/clean:1.4.0 \\
    oci://registry.example.com/clean:prod")]
pub struct Args {
    /// The path of a .wasm file, or the oci:// reference of a plugin that is to get another tag
    plugin: String,
    /// Where it goes: oci://REGISTRY/NAME:TAG
    reference: String,
}

impl Args {
    pub fn run(self) -> Outcome {
        let tag = parse(&self.reference)?;
        if !tag.is_tag() {
            let message = "a plugin is pushed to a tag, and its digest follows from the file";
            return Err(Error::bad_input(anyhow!("cannot push to `{tag}`: {message}")));
        }
        let source = PluginSource::new(&self.plugin, Path::new(""));
        let bytes = match &source {
            // With no cache, since what a tag was before an outage must not be published as what it is.
            PluginSource::Registry(text) => Puller::new(None)
                .pull(&parse(text)?)
                .map_err(|error| registry_problem(error).about(format!("cannot pull `{text}`")))?,
            _ => source.read().or_bad_input()?,
        };
        let plugin = source.compile(&open_sandbox()?, &bytes).or_bad_input()?;

        let (name, version) = (&plugin.description().name, &plugin.description().version);
        let pinned = headrace_registry::push(bytes, (name, version), &tag)
            .map_err(|error| registry_problem(error).about(format!("cannot push to `{tag}`")))?;
        let title = format!("{name} {version}");
        tracing::info!(plugin = %plugin.digest(), "pushed {} to {tag}", title.trim_end());
        output::print(pinned)?;
        Ok(Status::Done)
    }
}

fn parse(reference: &str) -> Result<Reference, Error> {
    reference.parse().map_err(registry_problem).or_bad_input()
}
