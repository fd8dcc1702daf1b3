//! A real S3 server on loopback, SeaweedFS, for one test.

use std::process::Command;

use serde_json::json;

use crate::{Project, Running, cache, free_port};

pub const BUCKET: &str = "lake";
const KEY_ID: &str = "headrace-test";
pub const SECRET: &str = "s3-secret-of-the-tests";
/// The services that one `weed server` runs. Each has a second port, for gRPC.
const SERVICES: [&str; 4] = ["master", "volume", "filer", "s3"];

pub struct S3 {
    server: Option<Running>,
    files: Project,
    ports: [(u16, u16); 4],
}

impl S3 {
    /// It has the empty bucket [`BUCKET`], and asks for keys.
    pub fn start() -> Self {
        let (files, keys) = (Project::new(), json!({"accessKey": KEY_ID, "secretKey": SECRET}));
        let identity = json!({"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]});
        files.write("s3.json", json!({"identities": [identity]}).to_string());
        let mut s3 =
            Self { server: None, files, ports: SERVICES.map(|_| (free_port(), free_port())) };
        s3.start_again();
        s3
    }

    /// Returns when it has stored an object, and served it again.
    pub fn start_again(&mut self) {
        let weed = cache().join("seaweedfs/bin/weed");
        assert!(weed.exists(), "{} is missing: run scripts/setup.d/seaweedfs", weed.display());
        let mut command = Command::new(weed);
        let settings = "server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
                        -master.volumeSizeLimitMB=256 -volume.max=100 -s3 -s3.config=s3.json \
                        -s3.port.iceberg=0";
        command.args(settings.split_whitespace()).current_dir(self.files.root());
        for (service, (port, grpc)) in SERVICES.iter().zip(self.ports) {
            command
                .args([format!("-{service}.port={port}"), format!("-{service}.port.grpc={grpc}")]);
        }
        let mut server = Running::start(&mut command);
        server.wait_until("S3 to take an object", || {
            self.request("", &["-X", "PUT"]);
            self.request("/ready", &["-X", "PUT", "-d", "yes"]) && self.request("/ready", &[])
        });
        self.server = Some(server);
    }

    /// `kill -9`. Its objects stay.
    pub fn kill(&mut self) {
        self.server.take().map(Running::kill);
        for (service, (port, grpc)) in SERVICES.iter().zip(self.ports) {
            for name in [format!("{service}-{port}"), format!("{service}-grpc-{grpc}")] {
                let _ = std::fs::remove_file(format!("/tmp/seaweedfs-{name}.sock"));
            }
        }
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports[3].0)
    }

    /// Gives a program the keys, so that it looks for none elsewhere.
    pub fn log_in(command: &mut Command) -> &mut Command {
        command.env_remove("AWS_SESSION_TOKEN").envs([
            ("AWS_ACCESS_KEY_ID", KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
            ("AWS_REGION", "us-east-1"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("NO_PROXY", "127.0.0.1"),
            ("no_proxy", "127.0.0.1"),
        ])
    }

    /// Returns whether a request for this path in the bucket succeeded.
    fn request(&self, path: &str, args: &[&str]) -> bool {
        let mut curl = Command::new("curl");
        curl.args([
            "-sf",
            "--max-time",
            "3",
            "--noproxy",
            "*",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
        ]);
        curl.args([
            "-H",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
            "-u",
            &format!("{KEY_ID}:{SECRET}"),
        ]);
        let url = format!("{}/{BUCKET}{path}", self.endpoint());
        Running::start(curl.args(args).arg(url)).finish().code == Some(0)
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        self.kill();
    }
}
