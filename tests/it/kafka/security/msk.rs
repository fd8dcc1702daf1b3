//! Amazon MSK's IAM login. A real broker takes each token, and AWS's own signer, in the same
//! environment and at the same second, must make the same one.

use headrace_tests::{SystemClock, cache};

use super::aws::{Aws, IDENTITY, ROLE, SECRET, SESSION, Variables};
use super::*;

const REGION: &str = "eu-central-1";

struct Msk {
    pipe: Pipe<'static>,
    aws: Aws,
    variables: Variables,
}

impl Msk {
    /// `identity` has the keys of `aws-iam` other than the region.
    fn new(mut identity: Value) -> Self {
        identity["region"] = json!(REGION);
        let settings =
            json!({"aws-iam": identity, "config": {"ssl.ca.location": "certificate.pem"}});
        let pipe = secured(&SECURED.cloud, settings);
        Self { pipe, aws: Aws::start(), variables: Vec::new() }
    }

    fn set(&mut self, name: &'static str, value: impl Into<String>) -> &mut Self {
        self.variables.push((name, value.into()));
        self
    }

    fn with_keys_in_the_environment(&mut self) -> &mut Self {
        let key = format!("{}_environment", self.aws.name);
        self.set("AWS_ACCESS_KEY_ID", key).set("AWS_SECRET_ACCESS_KEY", SECRET)
    }

    /// Its key ends in the profile's name.
    fn with_keys_in_a_profile(&mut self, profile: &str) -> &mut Self {
        let key = format!("{}_{profile}", self.aws.name);
        let lines = format!(
            "# Saved by hand\r\n[{profile}]\r\naws_access_key_id = {key}\r\n\
             aws_secret_access_key={SECRET}\r\naws_session_token = {SESSION}\r\n"
        );
        let before = self.pipe.project.read(".aws/credentials");
        self.pipe.project.write(".aws/credentials", before + &lines);
        self
    }

    fn with_config(&mut self, text: &str) -> &mut Self {
        self.pipe.project.write(".aws/config", text);
        self
    }

    fn with_web_identity(&mut self, token: &str) -> &mut Self {
        self.pipe.project.write("identity", token);
        self.set("AWS_WEB_IDENTITY_TOKEN_FILE", "identity").set("AWS_ROLE_ARN", ROLE)
    }

    fn in_a_container(&mut self) -> &mut Self {
        self.pipe.project.write("authorization", "pod");
        let endpoint = format!("{}/container", self.aws.server.url);
        self.set("AWS_CONTAINER_CREDENTIALS_FULL_URI", endpoint)
            .set("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "authorization")
    }

    fn start(&self) -> Running {
        let mut command = self.pipe.save().command(&["run", "flow.yaml", "--log-level", "debug"]);
        Running::start(self.aws.confine(&mut command, &self.pipe.project, &self.variables))
    }

    /// The URLs in the tokens that the broker has had from this test.
    fn urls(&self) -> Vec<String> {
        let urls = std::fs::read_to_string(&SECURED.cloud_log).unwrap_or_default();
        urls.lines().filter(|url| url.contains(&self.aws.name)).map(str::to_owned).collect()
    }

    /// Runs the flow. Its key must be the one obtained in this way, and its token the one that this
    /// call of AWS's signer makes.
    #[track_caller]
    fn logs_in_as(&mut self, how: &str, call: &str) {
        self.pipe.source()["until"] = json!("end");
        let log = self.start().finish().succeeds().stderr;
        assert_once_in_order(&self.pipe.outputs(), 0..10);
        assert!(!log.contains(SECRET) && !log.contains(SESSION), "{log}");

        let ours = self.urls().remove(0);
        assert_eq!(key(&ours), format!("{}_{how}", self.aws.name));
        let theirs = self.signed_by_aws(call, parameter(&ours, "X-Amz-Date"));
        let [ours, theirs] = [&ours, &theirs].map(|url| url.split_once("&User-Agent=").unwrap().0);
        assert_eq!(ours, theirs);
    }

    /// `time` is as in `20250131T000000Z`.
    fn signed_by_aws(&self, call: &str, time: &str) -> String {
        let [year, month, day, hour, minute, second] =
            [0..4, 4..6, 6..8, 9..11, 11..13, 13..15].map(|part| &time[part]);
        let clock = SystemClock::at(&format!("{year}-{month}-{day} {hour}:{minute}:{second}"));
        let program = format!(
            "from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import *\n\
             region, role = '{REGION}', '{ROLE}'\n\
             print({call}[0], end='')"
        );
        let python = cache().join("msk-signer/bin/python");
        assert!(python.exists(), "AWS's signer is missing: run scripts/setup.d/aws");
        let mut python = Command::new(python);
        self.aws.confine(python.args(["-c", &program]), &self.pipe.project, &self.variables);
        // The signer does not pass its region on to STS when it assumes a role.
        python.env("AWS_DEFAULT_REGION", REGION);
        let token = Running::start(clock.govern(&mut python)).finish().succeeds().stdout;
        String::from_utf8(URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap()
    }
}

const BY_DEFAULT: &str = "generate_auth_token(region)";

fn parameter<'a>(url: &'a str, name: &str) -> &'a str {
    url.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).unwrap()
}

fn key(url: &str) -> &str {
    parameter(url, "X-Amz-Credential").split("%2F").next().unwrap()
}

#[test]
fn keys_in_the_environment_come_first_and_every_client_logs_in() {
    let mut msk = Msk::new(json!({}));
    // With state, so that the clients that make, read and write the changelog need tokens too.
    msk.pipe.dedupe();
    msk.with_keys_in_the_environment().with_keys_in_a_profile("default").in_a_container();
    msk.logs_in_as("environment", BY_DEFAULT);
}

#[test]
fn the_shared_files_come_before_a_container_and_empty_variables_are_not_keys() {
    let mut msk = Msk::new(json!({}));
    msk.set("AWS_ACCESS_KEY_ID", "").set("AWS_SECRET_ACCESS_KEY", "").set("AWS_PROFILE", "work");
    msk.with_keys_in_a_profile("default").with_keys_in_a_profile("work").in_a_container();
    msk.logs_in_as("work", BY_DEFAULT);
}

#[test]
fn the_flows_profile_comes_before_the_environment_and_may_name_a_role() {
    let mut msk = Msk::new(json!({"profile": "orders"}));
    msk.with_keys_in_the_environment().with_keys_in_a_profile("work").with_config(&format!(
        "[profile orders]\nrole_arn = {ROLE}\nsource_profile = work\nexternal_id = 77\n"
    ));
    msk.logs_in_as("role77_by_work", "generate_auth_token_from_profile(region, 'orders')");
}

#[test]
fn a_profile_may_name_a_program() {
    let mut msk = Msk::new(json!({}));
    let key = format!("{}_program", msk.aws.name);
    let printed = json!({"Version": 1, "AccessKeyId": key, "SecretAccessKey": SECRET});
    msk.pipe.project.write("my keys", printed.to_string());
    msk.with_config("[default]\ncredential_process = cat \"my keys\"\n");
    msk.logs_in_as("program", BY_DEFAULT);
}

#[test]
fn a_web_identity_comes_before_the_default_profile_and_a_container() {
    let mut msk = Msk::new(json!({}));
    msk.with_web_identity(IDENTITY).with_keys_in_a_profile("default").in_a_container();
    msk.logs_in_as("web", BY_DEFAULT);
}

#[test]
fn a_containers_credentials_may_assume_a_role() {
    let mut msk = Msk::new(json!({"role": ROLE}));
    msk.in_a_container();
    msk.logs_in_as("role_by_container", "generate_auth_token_from_role_arn(region, role)");
}

#[test]
fn open_connections_log_in_again_with_credentials_that_have_been_renewed() {
    let mut msk = Msk::new(json!({}));
    msk.aws = Aws::rotating();
    let mut host = msk.in_a_container().start();
    msk.pipe.catch_up(&mut host);

    let issued = msk.aws.server.requests().len();
    let is_newer =
        |url: &String| key(url).rsplit('_').next().unwrap().parse::<usize>().unwrap() >= issued;
    host.wait_until("a login with a new key", || msk.urls().iter().any(is_newer));
    msk.pipe.produce(records(10..20)).catch_up(&mut host);
    host.kill();
    assert_none_lost(&msk.pipe.outputs(), 0..20);
}

#[test]
fn a_refused_web_identity_is_named_and_the_containers_role_is_not_used_in_its_place() {
    let mut msk = Msk::new(json!({}));
    let mut host = msk.with_web_identity("stale").in_a_container().start();
    host.wait_for_log(&format!("cannot assume {ROLE}")).wait_for_log("AccessDenied");
    assert!(msk.aws.server.requests().iter().all(|request| request.target == "/"));

    msk.pipe.project.write("identity", IDENTITY);
    msk.pipe.catch_up(&mut host);
    assert!(msk.urls().iter().all(|url| key(url).ends_with("_web")));
}

#[test]
fn credentials_that_are_missing_or_half_there_are_named() {
    let circle = format!("[default]\nrole_arn = {ROLE}\nsource_profile = default\n");
    let cases: [(&[_], _, _); 5] = [
        (&[], "", "no AWS credentials: there are none in the environment"),
        (&[("AWS_ACCESS_KEY_ID", "AKIA")], "", "only one of AWS_ACCESS_KEY_ID and"),
        (&[("AWS_PROFILE", "wrok")], "", "have no profile `wrok`"),
        (&[], &circle, "leads in a circle"),
        (&[], "[default]\nsso_role_name = admin\n", "aws configure export-credentials"),
    ];
    let mut msk = Msk::new(json!({}));
    for (variables, config, cause) in cases {
        msk.variables = variables.iter().map(|&(name, value)| (name, value.into())).collect();
        let mut host = msk.with_config(config).start();
        host.wait_for_log(cause);
        host.kill();
    }
    assert_eq!(msk.aws.server.requests().len(), 0);
}
