//! Credentials, TLS and proxies, and references that must lead nowhere.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use headrace_tests::registry::{PASSWORD, USER, WITH_PASSWORD, WITH_TLS};
use serde_json::json;

use super::*;

fn basic(password: &str) -> String {
    BASE64_STANDARD.encode(format!("{USER}:{password}"))
}

impl Host {
    /// Leaves what `docker login` would.
    fn log_in(&self, registry: &str, password: &str) {
        self.docker_config(json!({"auths": {registry: {"auth": basic(password)}}}));
    }

    fn docker_config(&self, config: Value) {
        self.project.write("docker/config.json", config.to_string());
    }
}

#[track_caller]
fn shows_no_secret(finished: Finished) {
    let text = format!("{}{}", finished.stdout, finished.stderr);
    assert!(!text.contains(PASSWORD) && !text.contains(&basic(PASSWORD)[..20]), "{finished}");
}

/// An HTTP server on loopback that keeps the head of each request.
struct Server {
    address: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` makes a status and a body of a request's head.
    fn start(answer: impl Fn(&str) -> (u16, String) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let server = Self { address, requests: Arc::default() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
                let (status, body) = answer(&head);
                requests.lock().unwrap().push(head);
                let headers = format!("connection: close\r\ncontent-length: {}", body.len());
                let _ = write!(stream, "HTTP/1.1 {status} Status\r\n{headers}\r\n\r\n{body}");
            }
        });
        server
    }

    /// One that all requests of the host go to, and that passes none on.
    fn proxy_of(host: &mut Host) -> Self {
        let proxy = Self::start(|_| (502, String::new()));
        let url = format!("http://{}", proxy.address);
        host.variables.extend([("HTTP_PROXY", url.clone()), ("HTTPS_PROXY", url)]);
        proxy
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

#[test]
fn credentials_come_from_dockers_file_and_are_never_shown() {
    let (mut registry, mut host) = (Registry::new(), Host::new());
    registry.start(WITH_PASSWORD);
    host.variables.push(("HEADRACE_LOG_LEVEL", "debug".into()));
    let (tag, address) = (registry.reference("probe:1"), registry.address());
    let refused = |host: &Host, why: &str| {
        shows_no_secret(host.try_push("one", &tag).exits(1).says(why));
        shows_no_secret(host.headrace(&["inspect", &tag]).exits(2).says(why));
    };
    refused(&host, &format!("docker login {address}"));
    host.log_in("127.0.0.1:1", PASSWORD);
    refused(&host, &format!("there are none for {address}"));
    host.log_in(&address, &format!("{PASSWORD}-of-last-year"));
    refused(&host, "denies access with the credentials from");
    host.project.write("docker/config.json", format!("{{\"auths\": {PASSWORD}"));
    refused(&host, "is not a valid Docker configuration");

    host.log_in(&address, PASSWORD);
    shows_no_secret(host.try_push("one", &tag).succeeds());
    host.project.rename("docker", ".docker");
    let home = host.project.root().display().to_string();
    host.variables.extend([("DOCKER_CONFIG", String::new()), ("HOME", home)]);
    shows_no_secret(host.flow(&tag, "").runs("one"));
}

#[test]
fn a_credential_helper_is_asked_and_matters_only_if_the_registry_wants_credentials() {
    let (mut registry, mut host) = (Registry::new(), Host::new());
    registry.start(WITH_PASSWORD);
    let (tag, address) = (registry.reference("probe:1"), registry.address());
    host.variables.push(("PATH", format!("{}:/usr/bin:/bin", host.project.path("bin").display())));
    host.docker_config(json!({"credHelpers": {&address: "test"}}));
    host.try_push("one", &tag).exits(1).says("not on the PATH");

    let helper = |script: &str| {
        let name = "bin/docker-credential-test";
        host.project.write(name, "#!/bin/sh\ncat >asked\n. ./script\n").write("script", script);
        fs::set_permissions(host.project.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    };
    helper(&format!("echo '{}'", json!({"Username": USER, "Secret": PASSWORD})));
    host.push("one", &tag);
    assert_eq!(host.project.read("asked"), address);
    host.flow(&tag, "").runs("one");

    host.project.write("script", format!("echo {PASSWORD}; echo {PASSWORD} >&2; exit 1"));
    shows_no_secret(host.runs("one").says("from the cache").says("`docker-credential-test`"));
    registry.start(&[]);
    host.push("two", &tag);
    host.runs("two");
}

/// A token that lets its bearer push and pull `probe`, signed with the registry's own key.
fn token(registry: &Registry) -> String {
    let files = registry.files();
    let certificate: String =
        files.read("cert.pem").lines().filter(|line| !line.starts_with('-')).collect();
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let header = json!({"typ": "JWT", "alg": "RS256", "x5c": [certificate]});
    let claims = json!({
        "iss": "tests", "aud": "registry", "sub": USER, "nbf": now - 60, "exp": now + 3600,
        "access": [{"type": "repository", "name": "probe", "actions": ["pull", "push"]}],
    });
    let signed = [header, claims].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it.to_string())).join(".");
    files.write("signed", &signed);
    let mut openssl = Command::new("openssl");
    openssl.args(["dgst", "-sha256", "-sign", "key.pem", "-out", "signature", "signed"]);
    Running::start(openssl.current_dir(files.root())).finish().succeeds();
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(files.bytes("signature")))
}

#[test]
fn a_token_server_is_used_and_its_outage_is_told_from_a_denial() {
    let (mut registry, mut host) = (Registry::new(), Host::new());
    let certificate = registry.make_certificate();
    let token = token(&registry);
    let tokens = Server::start(move |request| match request {
        _ if request.starts_with("GET /down") => (503, "Service Unavailable".into()),
        _ if request.contains(&basic(PASSWORD)) => (200, json!({"token": token}).to_string()),
        _ => (401, json!({"details": format!("incorrect password in {request}")}).to_string()),
    });
    let start = |registry: &mut Registry, path: &str, more: &[(&str, &str)]| {
        let realm = format!("http://{}/{path}", tokens.address);
        let settings = [
            ("REGISTRY_AUTH_TOKEN_REALM", realm.as_str()),
            ("REGISTRY_AUTH_TOKEN_SERVICE", "registry"),
            ("REGISTRY_AUTH_TOKEN_ISSUER", "tests"),
            ("REGISTRY_AUTH_TOKEN_ROOTCERTBUNDLE", "cert.pem"),
        ];
        registry.start(&[&settings[..], more].concat());
    };
    start(&mut registry, "token", &[]);
    let tag = registry.reference("probe:1");
    host.log_in(&registry.address(), PASSWORD);
    host.push("one", &tag);
    host.flow(&tag, "").runs("one");
    host.try_push("one", &registry.reference("other:1")).exits(1).says("denies access");

    host.log_in(&registry.address(), &format!("{PASSWORD}-of-last-year"));
    shows_no_secret(host.start().finish().exits(2).says("denies access"));
    start(&mut registry, "down", &[]);
    host.runs("one").says("from the cache: the registry's token server gave no token");

    start(&mut registry, "token", WITH_TLS);
    host.variables.push(("SSL_CERT_FILE", certificate.display().to_string()));
    let logins = tokens.requests().len();
    host.try_push("one", &tag).exits(1).says("the password to be sent without TLS");
    assert_eq!(tokens.requests().len(), logins);
}

#[test]
fn a_certificate_must_be_trusted() {
    let (mut registry, mut host) = (Registry::new(), Host::new());
    let certificate = registry.make_certificate();
    registry.start(&[WITH_TLS, WITH_PASSWORD].concat());
    let tag = registry.reference("probe:1");
    host.log_in(&registry.address(), PASSWORD);
    host.try_push("one", &tag).exits(1).says("is not trusted: self").says("SSL_CERT_FILE");

    host.variables.push(("SSL_CERT_FILE", certificate.display().to_string()));
    host.push("one", &tag);
    host.flow(&tag, "").runs("one");
    let by_name = tag.replace("127.0.0.1", "localhost");
    host.headrace(&["inspect", &by_name]).exits(2).says("is not trusted");
}

#[test]
fn loopback_is_never_proxied_and_any_other_registry_gets_only_tls() {
    let (mut registry, mut host) = (Registry::new(), Host::new());
    registry.start(WITH_PASSWORD);
    let proxy = Server::proxy_of(&mut host);
    host.log_in(&registry.address(), PASSWORD);
    host.push("one", &registry.reference("probe:1"));
    assert_eq!(proxy.requests(), [""; 0]);

    host.log_in("registry.invalid:5000", PASSWORD);
    host.try_push("one", "oci://registry.invalid:5000/probe:1").exits(1).says("cannot reach");
    assert!(!proxy.requests().is_empty());
    for request in proxy.requests() {
        assert!(request.starts_with("CONNECT registry.invalid:5000 "), "{request}");
        assert!(!request.contains(&basic(PASSWORD)));
    }
}

#[test]
fn nothing_that_a_reference_leaves_out_is_filled_in() {
    let mut host = Host::new();
    let proxy = Server::proxy_of(&mut host);
    for (reference, why) in [
        ("oci://probe:1", "needs both a registry and a name"),
        ("oci://team/probe:1", "needs both a registry and a name"),
        ("oci://registry.invalid/probe", "has neither a tag nor a digest"),
        ("oci://registry.invalid:5000/probe", "has neither a tag nor a digest"),
        ("oci://registry.invalid:port/probe:1", "not a HOST or a HOST:PORT"),
        ("oci://registry.invalid/Probe:1", "has a name that no registry accepts"),
        ("oci://registry.invalid/a/../probe:1", "has a name that no registry accepts"),
        ("oci://registry.invalid/probe:1.0+build", "has a tag that no registry accepts"),
        ("oci://registry.invalid/probe@sha256:abc", "64 hexadecimal digits"),
        ("registry.invalid/probe:1", "is written oci://REGISTRY/NAME:TAG"),
    ] {
        let checked = host.flow(reference, "").headrace(&["check", "flow.yaml"]);
        checked.exits(2).says(why).says("flow.yaml:4:");
    }
    let with_password = format!("oci://{USER}:{PASSWORD}@registry.invalid/probe:1");
    shows_no_secret(host.headrace(&["inspect", &with_password]).exits(2).says("docker login"));
    assert_eq!(proxy.requests(), [""; 0]);
}
