//! `headrace push` and `oci://` references, against Debian's docker-registry.

mod access;
mod artifacts;
mod cache;
mod tags;

use std::fs;
use std::process::Command;

use headrace_tests::registry::Registry;
use headrace_tests::{Finished, Project, Running};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::probe;

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

fn digest(bytes: impl AsRef<[u8]>) -> String {
    format!("sha256:{:x}", Sha256::digest(bytes))
}

/// The digest in a reference that has one.
fn manifest_digest(pinned: &str) -> &str {
    pinned.split_once('@').unwrap().1
}

/// A machine with credentials and pulled plugins of its own.
struct Host {
    project: Project,
    variables: Vec<(&'static str, String)>,
}

impl Host {
    fn new() -> Self {
        let (project, compiled) = (Project::new(), headrace_tests::cache().join("compiled"));
        fs::create_dir_all(&compiled).unwrap();
        fs::create_dir(project.path("cache")).unwrap();
        std::os::unix::fs::symlink(compiled, project.path("cache/compiled")).unwrap();
        Self { project, variables: Vec::new() }
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.project.command(args);
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"] {
            command.env_remove(name).env_remove(name.to_lowercase());
        }
        command.env("HEADRACE_CACHE", self.project.path("cache"));
        command.env("DOCKER_CONFIG", self.project.path("docker")).envs(self.variables.clone());
        command
    }

    #[track_caller]
    fn headrace(&self, args: &[&str]) -> Finished {
        Running::start(&mut self.command(args)).finish()
    }

    /// Pushes this version of the probe.
    #[track_caller]
    fn try_push(&self, version: &str, reference: &str) -> Finished {
        self.project.write("built.wasm", probe::version(version));
        self.headrace(&["push", "built.wasm", reference])
    }

    /// Returns the reference by digest.
    #[track_caller]
    fn push(&self, version: &str, reference: &str) -> String {
        self.try_push(version, reference).succeeds().stdout.trim_end().to_owned()
    }

    /// Writes the probe's flow, with this plugin and these further keys.
    fn flow(&self, reference: &str, keys: &str) -> &Self {
        let plugin = format!("'{reference}'");
        self.project.flow(&probe::flow(keys).replace("plugin/probe.wasm", &plugin));
        self
    }

    fn start(&self) -> Running {
        Running::start(&mut self.command(&["run", "flow.yaml"]))
    }

    /// Sends a record through the running flow, and returns the version that stamped it.
    #[track_caller]
    fn stamp(&self, run: &mut Running) -> String {
        let before = self.project.lines("out").len();
        run.send("stamp it\n").wait_until("a stamp", || self.project.lines("out").len() > before);
        self.project.lines("out")[before].rsplit(' ').next().unwrap().to_owned()
    }

    /// Runs the flow for one record, which this version must stamp.
    #[track_caller]
    fn runs(&self, version: &str) -> Finished {
        let mut run = self.start();
        assert_eq!(self.stamp(&mut run), version);
        run.finish().succeeds()
    }

    /// The file in which it has cached the blob or the manifest with this digest.
    fn cached(digest: &str) -> String {
        format!("cache/pulled/blobs/{}", digest.trim_start_matches("sha256:"))
    }
}

/// Asks the registry's API with curl, and returns what that prints.
#[track_caller]
fn curl(registry: &Registry, path: &str, args: &[&str]) -> String {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--show-error", "--fail", "--noproxy", "*"]).args(args);
    curl.arg(format!("http://{}/v2/{path}", registry.address()));
    Running::start(&mut curl).finish().succeeds().stdout
}

/// Changes one byte in the middle of a file.
fn damage(files: &Project, name: &str) {
    let mut bytes = files.bytes(name);
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    files.write(name, bytes);
}

fn probe_status(host: &Host) -> Value {
    let status = host.headrace(&["status", "flow.yaml", "--json"]).succeeds();
    let status: Value = serde_json::from_str(&status.stdout).unwrap();
    status["nodes"].as_array().unwrap().iter().find(|node| node["name"] == "probe").unwrap().clone()
}
