//! The `sftp` sink on a real OpenSSH server.

use std::process::Command;

use headrace_tests::sshd::{PASSWORD, Sshd, USER};
use headrace_tests::{Project, Running};
use serde_json::{Value, json};

use super::{assert_failed, named, shell, writing};

/// The project has the server's key in `known_hosts`, and the account's in `id`.
fn uploading(sshd: &Sshd, settings: &str, files: impl IntoIterator<Item = Value>) -> Project {
    let port = sshd.port();
    let sink =
        format!("sftp: {{host: 127.0.0.1, port: {port}, user: {USER}, path: in/box, {settings}}}");
    let project = writing(&sink, files);
    project.write("id", sshd.files().read("id"));
    project.write("known_hosts", format!("[127.0.0.1]:{port} {}", sshd.files().read("host.pub")));
    project
}

const USUAL: &str = "key: id, known-hosts: known_hosts";

#[test]
fn files_arrive_once_the_server_is_up_and_bad_names_fail() {
    let mut sshd = Sshd::new();
    let large: String = (0..700_000).map(|number| format!("{number}\n")).collect();
    let files = [named("a", ""), named("x/y/large", &large), named("../up", ""), named("a/b", "")];
    let project = uploading(&sshd, USUAL, files);
    let mut run = project.start();
    run.wait_for_log("Connection refused");
    sshd.start("");
    run.finish().succeeds();

    assert_failed(&project, &["leads out", "a file has the name of one of its folders"]);
    assert_eq!(sshd.files().list("in/box"), ["a", "x"]);
    assert_eq!(sshd.files().list("in/box/x/y"), ["large"]);
    assert!(sshd.files().read("in/box/x/y/large") == large);
}

#[test]
fn on_conflict_fails_skips_or_replaces() {
    let mut sshd = Sshd::new();
    sshd.start("");
    for (choice, kept, failed) in [
        ("fail", "old", &["already exists"][..]),
        ("skip", "old", &["with other content"]),
        ("replace", "new", &[]),
    ] {
        let settings = format!("{USUAL}, on-conflict: {choice}");
        uploading(&sshd, &settings, [named(choice, "old")]).run().succeeds();
        let project = uploading(&sshd, &settings, [named(choice, "new")]);
        project.run().succeeds();
        assert_eq!(sshd.files().read(&format!("in/box/{choice}")), kept);
        assert_failed(&project, failed);
    }
    assert_eq!(sshd.files().list("in/box"), ["fail", "replace", "skip"]);
}

#[test]
fn a_password_works_with_a_pinned_key_or_fingerprint() {
    let mut sshd = Sshd::new();
    sshd.start("");
    let fingerprint = sshd.keygen(&["-lf", "host.pub"]).split(' ').nth(1).unwrap().to_owned();
    for (name, pin) in [("a", sshd.files().read("host.pub")), ("b", fingerprint)] {
        let settings = format!("password: {PASSWORD}, host-key: '{}'", pin.trim());
        uploading(&sshd, &settings, [named(name, "")]).run().succeeds();
    }
    assert_eq!(sshd.files().list("in/box"), ["a", "b"]);
}

#[test]
fn an_unknown_host_a_changed_key_and_a_denied_login_are_waited_out() {
    let mut sshd = Sshd::new();
    sshd.start("");
    let other = format!("key: id, host-key: '{}'", sshd.files().read("id.pub").trim());
    let cases = [
        ("key: id, known-hosts: none", "the host key is unknown"),
        (&other, "the host key does not match"),
        ("password: wrong, known-hosts: known_hosts", "denies the login"),
    ];
    for (settings, reason) in cases {
        let project = uploading(&sshd, settings, [named("a", "")]);
        project.start().wait_for_log(reason);
        assert_failed(&project, &[]);
    }
    assert!(!sshd.files().exists("in"));
}

#[test]
fn a_revoked_key_is_refused_though_it_is_listed() {
    let mut sshd = Sshd::new();
    sshd.start("");
    let project = uploading(&sshd, USUAL, [named("a", "")]);
    project.append("known_hosts", format!("@revoked * {}", sshd.files().read("host.pub")));
    project.start().wait_for_log("marks as revoked");
    assert!(!sshd.files().exists("in"));
}

#[test]
fn an_older_server_an_encrypted_key_and_hashed_known_hosts_work() {
    let mut sshd = Sshd::new();
    sshd.keygen(&["-t", "rsa", "-b", "2048", "-N", "", "-f", "old-host"]);
    sshd.keygen(&["-t", "ecdsa", "-N", "open up", "-a", "1", "-f", "old-id"]);
    let (home, port) = (sshd.files().root().display().to_string(), sshd.port());
    sshd.start(&format!(
        "HostKey {home}/old-host\nAuthorizedKeysFile old-id.pub\nCiphers aes128-ctr\n\
         MACs hmac-sha2-256\nKexAlgorithms diffie-hellman-group14-sha256"
    ));
    let settings = format!("key: {home}/old-id, passphrase: open up, known-hosts: known_hosts");
    let project = uploading(&sshd, &settings, [named("a", "sent")]);
    // The server has an Ed25519 key too, which the client would prefer and does not know.
    project
        .write("known_hosts", format!("[127.0.0.1]:{port} {}", sshd.files().read("old-host.pub")));
    Running::start(Command::new("ssh-keygen").arg("-Hf").arg(project.path("known_hosts")))
        .finish()
        .succeeds();

    project.run().succeeds();
    assert_eq!(sshd.files().read("in/box/a"), "sent");
}

#[test]
fn skip_and_replace_lose_nothing_and_names_that_ask_for_it_are_compressed() {
    let mut sshd = Sshd::new();
    sshd.start("");
    let large = |end| "x".repeat(100_000) + end;
    let files = [("a", "1"), ("a", "1"), ("a", "2"), ("b.gz", "")]
        .map(|(name, end)| named(name, &large(end)));
    let project = uploading(&sshd, &format!("{USUAL}, on-conflict: skip"), files);
    project.run().succeeds();
    assert_failed(&project, &["with other content"]);
    assert!(shell(sshd.files(), "gzip -dc in/box/b.gz") == large(""));

    let piece = |index: &str| {
        let attributes =
            json!({"filename": "a", "fragment.identifier": "7", "fragment.index": index});
        json!({"content": index, "attributes": attributes})
    };
    let project =
        uploading(&sshd, &format!("{USUAL}, on-conflict: replace"), ["0", "1"].map(piece));
    project.run().succeeds();
    assert_failed(&project, &["another part of the same input"]);
    assert_eq!(sshd.files().read("in/box/a"), "0");
}

#[test]
fn a_file_that_may_not_be_read_is_a_conflict() {
    let mut sshd = Sshd::new();
    sshd.start("ForceCommand internal-sftp -P read");
    let files = [named("a", "same"), named("a", "same"), named("b", "")];
    let project = uploading(&sshd, &format!("{USUAL}, on-conflict: skip"), files);
    project.run().succeeds();
    assert_failed(&project, &["cannot be read to compare it"]);
    assert_eq!(sshd.files().list("in/box"), ["a", "b"]);
}

#[test]
fn a_server_that_offers_one_algorithm_of_each_kind_is_reached() {
    let servers = [
        ("ecdh-sha2-nistp256", "ecdsa-sha2-nistp256", "aes128-gcm@openssh.com", "hmac-sha2-256"),
        ("ecdh-sha2-nistp384", "ecdsa-sha2-nistp384", "aes256-gcm@openssh.com", "hmac-sha2-256"),
        (
            "ecdh-sha2-nistp521",
            "ecdsa-sha2-nistp521",
            "aes256-ctr",
            "hmac-sha2-512-etm@openssh.com",
        ),
        ("diffie-hellman-group-exchange-sha256", "rsa-sha2-256", "aes192-ctr", "hmac-sha1"),
        ("curve25519-sha256@libssh.org", "ssh-rsa", "aes128-ctr", "hmac-sha1-etm@openssh.com"),
    ];
    for (exchange, host_key, cipher, mac) in servers {
        let mut sshd = Sshd::new();
        let (kind, bits) = host_key
            .strip_prefix("ecdsa-sha2-nistp")
            .map_or(("rsa", "2048"), |bits| ("ecdsa", bits));
        sshd.keygen(&["-t", kind, "-b", bits, "-N", "", "-f", "only"]);
        let home = sshd.files().root().display().to_string();
        sshd.start(&format!(
            "HostKey {home}/only\nHostKeyAlgorithms {host_key}\nKexAlgorithms {exchange}\n\
             Ciphers {cipher}\nMACs {mac}"
        ));
        let settings = format!("key: id, host-key: '{}'", sshd.files().read("only.pub").trim());
        uploading(&sshd, &settings, [named("a", "sent")]).run().succeeds();
        assert_eq!(sshd.files().read("in/box/a"), "sent", "{exchange}");
    }
}
