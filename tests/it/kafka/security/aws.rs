//! A stand-in for AWS's sources of credentials, on loopback, and an environment that can reach no
//! other.

use std::collections::HashMap;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use headrace_tests::{Project, cache};
use serde_json::{Value, json};

use crate::plugins::server::{Answer, Request, Server};

/// With the characters of a real one that a URL must escape.
pub const SECRET: &str = "wJalr/K7MDENG+bPxRfiCY";
pub const SESSION: &str = "IQoJb3//wEa+Cv-1_x.y~z==";
pub const ROLE: &str = "arn:aws:iam::123456789012:role/orders";
/// The only web identity that may assume the role.
pub const IDENTITY: &str = "service-account";

pub type Variables = Vec<(&'static str, String)>;

/// Each access key that it gives out is `NAME_HOW`, where `HOW` says how it was obtained.
pub struct Aws {
    pub name: String,
    pub server: Server,
}

impl Aws {
    /// Its credentials last for an hour.
    pub fn start() -> Self {
        let name = unique_name();
        let own = name.clone();
        let issue = move |how: &str| credentials(&format!("{own}_{how}"), Duration::from_hours(1));
        Self { name, server: Server::start(move |request| answer(request, &issue)) }
    }

    /// Its credentials last for seconds, and each has a key of its own.
    pub fn rotating() -> Self {
        let name = unique_name();
        let (own, issued) = (name.clone(), Arc::new(AtomicUsize::new(0)));
        let issue = move |_: &str| {
            let number = issued.fetch_add(1, Ordering::Relaxed);
            credentials(&format!("{own}_{number}"), Duration::from_secs(8))
        };
        Self { name, server: Server::start(move |request| answer(request, &issue)) }
    }

    /// Gives a command these variables and nothing of ours. Every endpoint is this server, the
    /// metadata service is turned off, and the home folder is the project.
    pub fn confine<'a>(
        &self,
        command: &'a mut Command,
        project: &Project,
        variables: &Variables,
    ) -> &'a mut Command {
        command
            .env_clear()
            .current_dir(project.root())
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", project.root())
            .env("HEADRACE_CACHE", cache())
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", format!("{}/", self.server.url))
            .env("AWS_ENDPOINT_URL_STS", &self.server.url)
            .envs(variables.iter().cloned())
    }
}

/// An access key has at least 16 characters, which are letters, digits or underscores.
fn unique_name() -> String {
    format!("AKIA{:016X}", fastrand::u64(..))
}

fn credentials(key: &str, life: Duration) -> Value {
    let expiry = humantime::format_rfc3339_seconds(SystemTime::now() + life).to_string();
    json!({
        "Code": "Success",
        "AccessKeyId": key,
        "SecretAccessKey": SECRET,
        "Token": SESSION,
        "Expiration": expiry,
    })
}

fn answer(request: &Request, issue: &dyn Fn(&str) -> Value) -> Answer {
    let has = |name: &str, value: &str| request.headers.get(name).is_some_and(|it| it == value);
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    match (&*request.method, path) {
        // STS takes its parameters in either place.
        ("GET", "/") => sts(request, query, issue),
        ("POST", "/") => sts(request, &request.body, issue),
        ("GET", "/container") if has("authorization", "pod") => {
            Answer::json(200, issue("container"))
        }
        _ => Answer::status(403),
    }
}

fn sts(request: &Request, parameters: &str, issue: &dyn Fn(&str) -> Value) -> Answer {
    let form: HashMap<_, _> = url::form_urlencoded::parse(parameters.as_bytes()).collect();
    let action = &*form["Action"];
    let issued = match action {
        _ if form["RoleArn"] != ROLE => None,
        "AssumeRoleWithWebIdentity" => (form["WebIdentityToken"] == IDENTITY).then(|| issue("web")),
        _ => {
            let (_, signer) = request.headers["authorization"].split_once("Credential=").unwrap();
            let how = signer.split('/').next().unwrap().rsplit('_').next().unwrap();
            let external = form.get("ExternalId").map_or("", |id| id);
            Some(issue(&format!("role{external}_by_{how}")))
        }
    };
    let Some(issued) = issued else {
        let error = "<Code>AccessDenied</Code><Message>Not authorized</Message>";
        return Answer(403, "", format!("<ErrorResponse><Error>{error}</Error></ErrorResponse>"));
    };
    let [key, expiry] = ["AccessKeyId", "Expiration"].map(|name| issued[name].as_str().unwrap());
    let body = format!(
        r#"<{action}Response xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><{action}Result>
          <Credentials>
            <AccessKeyId>{key}</AccessKeyId>
            <SecretAccessKey>{SECRET}</SecretAccessKey>
            <SessionToken>{SESSION}</SessionToken>
            <Expiration>{expiry}</Expiration>
          </Credentials>
        </{action}Result></{action}Response>"#
    );
    Answer(200, "Content-Type: text/xml\r\n", body)
}
