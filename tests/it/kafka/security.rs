//! TLS, logins and rights, on a broker that asks for them.

mod aws;
mod extensions;
mod msk;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use headrace_tests::{free_port, repository};

use super::*;

struct Secured {
    /// Reached without a login, as a super user.
    kafka: Kafka,
    /// Asks for a client's certificate.
    mutual: String,
    /// Asks for a login, over TLS.
    login: String,
    /// Judges tokens as the cloud services do, over TLS.
    cloud: String,
    /// Has the URL of each token for Amazon MSK that it was given.
    cloud_log: PathBuf,
    /// The broker's and the client's, and its own issuer.
    certificate: Vec<u8>,
    key: Vec<u8>,
}

static SECURED: LazyLock<Secured> = LazyLock::new(|| {
    let keys = Project::new();
    let mut openssl = Command::new("openssl");
    openssl.current_dir(keys.root()).args(
        "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
            .split(' '),
    );
    Running::start(&mut openssl).finish().succeeds();
    let (certificate, key) = (keys.bytes("certificate.pem"), keys.bytes("key.pem"));
    keys.write("both.pem", [&key[..], &certificate].concat());

    let [mutual, login, cloud] = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
    let cloud_log = Path::new(env!("CARGO_TARGET_TMPDIR")).join("msk-logins");
    std::fs::write(&cloud_log, "").unwrap();
    let handler = repository().join("tests/it/kafka/CloudLogins.java");
    let kafka = Kafka::start_with_classes(&[&handler], |port| {
        let listeners = format!(
            "PLAINTEXT://127.0.0.1:{port},MUTUAL://{mutual},LOGIN://{login},CLOUD://{cloud}"
        );
        let module = |mechanism: &str, class: &str, options: &str| {
            format!(
                "listener.name.login.{mechanism}.sasl.jaas.config=org.apache.kafka.common.security.{class} required {options};"
            )
        };
        vec![
            format!("listeners={listeners},CONTROLLER://127.0.0.1:{}", port + 1),
            format!("advertised.listeners={listeners}"),
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,MUTUAL:SSL,LOGIN:SASL_SSL,CLOUD:SASL_SSL".into(),
            "ssl.keystore.type=PEM".into(),
            format!("ssl.keystore.location={}", keys.path("both.pem").display()),
            "ssl.truststore.type=PEM".into(),
            format!("ssl.truststore.location={}", keys.path("certificate.pem").display()),
            "listener.name.mutual.ssl.client.auth=required".into(),
            "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER".into(),
            module("plain", "plain.PlainLoginModule", r#"user_ada="right-password""#),
            module("scram-sha-256", "scram.ScramLoginModule", ""),
            module("scram-sha-512", "scram.ScramLoginModule", ""),
            module("oauthbearer", "oauthbearer.OAuthBearerLoginModule", r#"unsecuredLoginStringClaim_sub="broker""#),
            "listener.name.cloud.sasl.enabled.mechanisms=OAUTHBEARER".into(),
            "listener.name.cloud.oauthbearer.sasl.server.callback.handler.class=CloudLogins".into(),
            "listener.name.cloud.oauthbearer.connections.max.reauth.ms=3600000".into(),
            format!(
                r#"listener.name.cloud.oauthbearer.sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker" log="{}";"#,
                cloud_log.display()
            ),
            "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer".into(),
            "super.users=User:ANONYMOUS".into(),
            "allow.everyone.if.no.acl.found=true".into(),
        ]
    });
    kafka.run_java(&repository().join("tests/it/kafka/Secure.java"));
    Secured { kafka, mutual, login, cloud, cloud_log, certificate, key }
});

/// A pipe with ten records, whose nodes all connect to `brokers` with these settings.
fn secured(brokers: &str, settings: Value) -> Pipe<'static> {
    let mut pipe = Pipe::on(&SECURED.kafka, 1);
    pipe.project.write("certificate.pem", &SECURED.certificate).write("key.pem", &SECURED.key);
    for node in ["/sources/in/kafka", "/sinks/out/kafka", "/sinks/dead/kafka"] {
        let node = pipe.flow.pointer_mut(node).unwrap();
        node["brokers"] = json!(brokers);
        node.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    }
    pipe.produce(records(0..10));
    pipe
}

fn with_password(mechanism: &str, password: &str) -> Value {
    json!({"config": {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": "certificate.pem",
        "sasl.mechanism": mechanism,
        "sasl.username": "ada",
        "sasl.password": password,
    }})
}

fn as_ada() -> Pipe<'static> {
    secured(&SECURED.login, with_password("PLAIN", "right-password"))
}

#[test]
fn each_kind_of_password_login_works_over_tls() {
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let mut pipe = secured(&SECURED.login, with_password(mechanism, "right-password"));
        pipe.run().succeeds();
        assert_once_in_order(&pipe.outputs(), 0..10);
    }
}

#[test]
fn mutual_tls_works_and_an_unknown_issuer_is_named() {
    let mut pipe = secured(
        &SECURED.mutual,
        json!({"config": {
            "security.protocol": "SSL",
            "ssl.ca.location": "certificate.pem",
            "ssl.certificate.location": "certificate.pem",
            "ssl.key.location": "key.pem",
        }}),
    );
    pipe.run().succeeds();
    assert_once_in_order(&pipe.outputs(), 0..10);

    pipe.source()["config"] = json!({"security.protocol": "SSL"});
    pipe.start()
        .wait_for_log("no TLS connection to Kafka")
        .wait_for_log("certificate verify failed");
}

#[test]
fn a_wrong_password_is_named_and_not_shown() {
    for node in ["/sources/in/kafka/config", "/sinks/out/kafka/config"] {
        let mut pipe = as_ada();
        pipe.flow.pointer_mut(node).unwrap()["sasl.password"] = json!("wrong-password");
        let mut host = pipe.start();
        host.wait_for_log("Kafka refused the login").wait_for_log("Invalid username or password");
        assert!(!host.kill().stderr.contains("wrong-password"));
        assert_eq!((pipe.offsets().done(), pipe.dead_letters().len()), (0, 0));
    }
}

#[test]
fn a_denied_topic_is_named() {
    let denied = SECURED.kafka.topic("denied", 1);
    let mut pipe = as_ada();
    pipe.sink()["topic"] = json!(denied);
    pipe.start().wait_for_log(&format!("access to the topic {denied} is denied"));
    assert_eq!(pipe.dead_letters(), []);

    let mut pipe = as_ada();
    pipe.source()["topics"] = json!([denied]);
    pipe.start().wait_for_log("access to a topic is denied").wait_for_log(&denied);
}

#[test]
fn a_crossing_that_may_not_be_created_names_the_missing_right() {
    let mut pipe = as_ada();
    pipe.dedupe_all().source()["group"] = json!("locked-crossing");
    let mut host = pipe.start();
    host.wait_for_log("headrace.state.locked-crossing.fresh.")
        .wait_for_log("lacks the right Create");
}

#[test]
fn a_crossing_needs_only_the_rights_for_state_and_warns_once_if_it_may_not_be_trimmed() {
    let mut pipe = as_ada();
    pipe.dedupe_all().watchful().source()["group"] = json!("modest");
    let mut host = pipe.start();
    host.wait_for_log("until this login has the right Delete");
    pipe.produce(records(0..20));
    pipe.await_output(&mut host, 20);
    let log = host.stop().succeeds().stderr;
    assert_eq!(log.matches("cannot be trimmed").count(), 1, "{log}");
    assert_none_lost(&pipe.outputs(), 0..20);
}

#[test]
fn a_changelog_that_may_not_be_created_names_the_missing_right() {
    let mut pipe = as_ada();
    pipe.dedupe().source()["group"] = json!("locked");
    let changelog = format!("headrace.state.locked.{}", pipe.input);
    pipe.start().wait_for_log(&changelog).wait_for_log("lacks the right Create");
}

/// One that the broker takes without a signature.
fn token(expires_ms: i64) -> String {
    let claims = json!({"sub": "ada", "iat": now_ms() / 1000 - 60, "exp": expires_ms / 1000});
    let parts =
        [json!({"alg": "none"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    format!("{}.\n", parts.join("."))
}

const TOKEN_LIFE_MS: i64 = 10_000;

/// With state, so that the clients that make, read and write the changelog need tokens too.
fn with_tokens() -> Pipe<'static> {
    let config = json!({
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": "certificate.pem",
        "sasl.mechanism": "OAUTHBEARER",
    });
    let mut pipe = secured(&SECURED.login, json!({"token-file": "token", "config": config}));
    pipe.dedupe();
    renew_token(&pipe);
    pipe
}

fn renew_token(pipe: &Pipe) {
    pipe.project.write("new", token(now_ms() + TOKEN_LIFE_MS)).rename("new", "token");
}

#[track_caller]
fn catch_up_on_fresh_tokens(pipe: &Pipe, host: &mut Running) {
    let offsets = pipe.offsets();
    host.wait_until("a lag of 0", || (renew_token(pipe), offsets.lag() == 0).1);
}

/// The broker ends a session when its token expires, so each open connection must log in again.
#[test]
fn a_token_is_read_again_when_it_expires() {
    let mut pipe = with_tokens();
    pipe.source()["config"]["debug"] = json!("security");
    // The sink's connection closes between records, and the next needs a token that is valid.
    pipe.sink()["config"]["connections.max.idle.ms"] = json!(2000);
    let mut host = pipe.start();
    catch_up_on_fresh_tokens(&pipe, &mut host);

    let all_expired = now_ms() + TOKEN_LIFE_MS;
    host.wait_until("the first tokens to expire", || {
        (renew_token(&pipe), now_ms() > all_expired).1
    });
    headrace_tests::wait_until("a login on an open connection", || {
        renew_token(&pipe);
        host.stderr().contains("Auth in state REAUTH")
    });
    catch_up_on_fresh_tokens(pipe.produce(records(10..20)), &mut host);
    host.kill();
    assert_none_lost(&pipe.outputs(), 0..20);
}

#[test]
fn a_token_that_is_renewed_too_late_is_named_and_the_run_goes_on_with_the_next() {
    let pipe = with_tokens();
    let mut host = pipe.start();
    catch_up_on_fresh_tokens(&pipe, &mut host);

    // By then every client has been turned away.
    let all_refused = now_ms() + TOKEN_LIFE_MS + 2000;
    host.wait_until("the last token to expire", || now_ms() > all_refused);
    host.wait_for_log("Kafka refused the login");
    catch_up_on_fresh_tokens(pipe.produce(records(10..20)), &mut host);
    host.kill();
    assert_none_lost(&pipe.outputs(), 0..20);

    pipe.project.write("token", token(now_ms() - 1000));
    pipe.start_host("second").wait_for_log("token: it has expired");
}

#[test]
fn a_table_logs_in_with_a_token_and_needs_no_right_but_to_read_its_topic() {
    let (mut pipe, topic) = (with_tokens(), SECURED.kafka.topic("read-only", 1));
    pipe.project.write("token", token(now_ms() + 3_600_000));
    pipe.kafka.produce(&topic, [Message::keyed("3", "true")]);
    let mut source = pipe.source().clone();
    source["topics"] = json!([topic]);
    source.as_object_mut().unwrap().remove("group");
    let with = json!({"table": "known", "key": ".id", "into": "known"});
    let allow = json!({"tables": ["known"]});
    let lookup = json!({"plugin": "lookup", "allow": allow, "with": with, "drop": ["unmatched"]});
    pipe.flow = json!({
        "sources": {"log": {"kafka": source}, "in": {"file": {"path": "in.jsonl"}}},
        "tables": {"known": {"from": "log"}},
        "sinks": {"out": {"from": "in", "file": {"path": "out.jsonl"}}},
    });
    pipe.project.write_lines("in.jsonl", records(0..10).map(|record| record.text()));
    let run = pipe.stage("find", lookup).start().finish().succeeds();
    assert_eq!(pipe.project.lines("out.jsonl"), [r#"{"id":3,"known":true}"#]);
    assert!(!run.stderr.contains("denied"), "{run}");
}
