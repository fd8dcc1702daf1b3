//! Looking at a running flow and steering it: the API, the metrics, the console and the commands.

mod access;
mod api;
mod browser;
mod commands;
mod deploy;
mod keyed;
mod metrics;
mod name;
mod secrets;
mod sensitive;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use headrace_tests::{Project, Running, wait_for};
use serde_json::Value;

/// Records that hold `bad` trap, and end in the failure store.
const FLOW: &str = "
sources:
  input: {file: {path: '-'}}
processors:
  check: {from: input, plugin: fault, with: {action: trap, match: bad}, attempts: 1}
sinks:
  output: {from: check, file: {path: out.txt}}
";
const RUN: [&str; 4] = ["run", "flow.yaml", "--admin", "127.0.0.1:0"];

/// A flow that runs with `--admin`.
struct Host {
    process: Running,
    address: String,
}

struct Response {
    status: u16,
    /// The status line and the headers.
    head: String,
    body: String,
}

impl Host {
    fn start(project: &Project) -> Self {
        Self::start_by(&mut project.command(&RUN))
    }

    fn start_by(command: &mut Command) -> Self {
        let mut process = Running::start(command);
        let address =
            |log: String| Some(log.split_once("http://")?.1.split_once('/')?.0.to_owned());
        process.wait_for_log("the console is at");
        let host = Self { address: wait_for("the address", || address(process.stderr())), process };
        wait_for("the flow to start", || (host.get("/readyz").status == 200).then_some(()));
        host
    }

    /// `line` is a method and a path. `Host` is the true one, unless `headers` has another.
    fn request(&self, line: &str, headers: &[&str], body: &str) -> Response {
        let mut lines = vec![format!("{line} HTTP/1.0"), format!("Content-Length: {}", body.len())];
        if !headers.iter().any(|header| header.starts_with("Host:")) {
            lines.push(format!("Host: {}", self.address));
        }
        lines.extend(headers.iter().map(ToString::to_string));
        let (mut stream, mut response) =
            (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.write_all(format!("{}\r\n\r\n{body}", lines.join("\r\n")).as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        Response { status, head: head.to_owned(), body: body.to_owned() }
    }

    fn get(&self, path: &str) -> Response {
        self.request(&format!("GET {path}"), &[], "")
    }

    fn post(&self, path: &str, body: &str) -> Response {
        self.request(&format!("POST /api/v1/{path}"), &["Content-Type: application/json"], body)
    }

    /// Waits for an answer of the API that is as wanted.
    #[track_caller]
    fn wait_for(&self, path: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        wait_for(&format!("the right answer from {path}"), || {
            let response = self.get(&format!("/api/v1/{path}"));
            (response.status == 200).then(|| response.json()).filter(&is_wanted)
        })
    }
}

impl Response {
    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|error| panic!("{error}: {}", self.body))
    }
}

fn node<'a>(status: &'a Value, name: &str) -> &'a Value {
    status["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name).unwrap()
}
