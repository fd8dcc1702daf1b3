//! A real OpenSearch server on loopback.

use std::process::Command;

use serde_json::Value;

use crate::daemon::Daemon;
use crate::{Running, cache, free_port};

pub struct OpenSearch {
    pub url: String,
    _process: Running,
    _daemon: Daemon,
}

impl OpenSearch {
    pub fn start() -> Self {
        let daemon = Daemon::new();
        // The server's user may not be allowed into the cache.
        let mut copy = Command::new("cp");
        copy.arg("-R").arg(cache().join("opensearch/.")).arg(daemon.files.root());
        Running::start(&mut copy).finish().succeeds();
        let mut own = Command::new("chown");
        own.arg("-R").arg(format!("{}:{}", daemon.ids.0, daemon.ids.1)).arg(daemon.files.root());
        Running::start(&mut own).finish().succeeds();

        let java_home = r#"java=$(readlink -f "$(command -v java)"); export OPENSEARCH_JAVA_HOME=${java%/bin/java}"#;
        let mut command = daemon.command("bash");
        command
            .args(["-c", &format!(r#"{java_home}; exec bash bin/opensearch "$@""#), "opensearch"])
            .env("OPENSEARCH_JAVA_OPTS", "-Xms256m -Xmx256m -XX:TieredStopAtLevel=1")
            .args(["-Ediscovery.type=single-node", "-Enetwork.host=127.0.0.1"])
            .arg("-Ecluster.routing.allocation.disk.threshold_enabled=false")
            .arg(format!("-Ehttp.port={}", daemon.port))
            .arg(format!("-Etransport.port={}", free_port()));
        let mut process = Running::start(&mut command);
        let url = format!("http://127.0.0.1:{}", daemon.port);
        process.wait_until("OpenSearch to start", || {
            curl("GET", &format!("{url}/_cluster/health"), "").is_some()
        });
        Self { url, _process: process, _daemon: daemon }
    }

    #[track_caller]
    pub fn ask(&self, method: &str, path: &str, body: &str) -> Value {
        curl(method, &format!("{}{path}", self.url), body).expect("OpenSearch answers 2xx")
    }
}

fn curl(method: &str, url: &str, body: &str) -> Option<Value> {
    let mut command = Command::new("curl");
    command.args(["--silent", "--fail", "--noproxy", "*", "--request", method, url]);
    if !body.is_empty() {
        command.args(["--header", "Content-Type: application/json", "--data", body]);
    }
    serde_json::from_slice(&command.output().expect("curl is installed").stdout).ok()
}
