//! `allow.http`, and sockets.

use std::net::UdpSocket;

use headrace_tests::Project;

use super::server::Server;
use super::{expect, obey, obey_with, run_command};
use crate::probe;

const DENIED: &str = "error: HttpRequestDenied";

fn allowing(server: &Server, keys: &str) -> Project {
    probe::project(&format!("allow: {{http: ['{}']}}, {keys}", server.url()))
}

#[test]
fn without_a_grant_no_request_leaves_and_the_log_says_what_to_allow() {
    let server = Server::plain();
    let get = format!("get {}/a", server.url());
    let run = expect(&probe::project(""), &[(&get, DENIED), (&get, DENIED)]);
    run.says(&format!("{} is not in allow.http", server.url()));
    assert_eq!(server.connections(), 0);
}

#[test]
fn a_listed_server_is_reached_and_its_neighbour_is_not() {
    let (listed, other) = (Server::plain(), Server::plain());
    let (url, port, other_port) = (listed.url(), listed.port, other.port);
    expect(
        &allowing(&listed, ""),
        &[
            (format!("get {url}/a?b=c"), "200 /a?b=c"),
            (format!("post {url}/posted"), "200 /posted"),
            (format!("get http://0x7f.1:{port}/same"), "200 /same"),
            (format!("get {}/a", other.url()), DENIED),
            (format!("get https://127.0.0.1:{port}/a"), DENIED),
            (format!("get http://localhost:{port}/a"), DENIED),
            (format!("get http://0x7f.1:{other_port}/a"), DENIED),
            (format!("get http://2130706433:{other_port}/a"), DENIED),
            (
                format!("get http://127.0.0.1:{port}@127.0.0.1:{other_port}/a"),
                "error: HttpRequestUri",
            ),
            (format!("tunnel {url}/"), DENIED),
        ],
    );
    assert_eq!(other.connections(), 0);
}

#[test]
fn a_redirect_is_checked_like_any_request() {
    let (listed, other) = (Server::plain(), Server::plain());
    let (url, elsewhere) = (listed.url(), other.url());
    expect(
        &allowing(&listed, ""),
        &[
            (format!("follow {url}/redirect?{url}/moved"), "200 /moved"),
            (format!("follow {url}/redirect?{elsewhere}/moved"), DENIED),
            (format!("get {url}/redirect?{elsewhere}/moved"), "302"),
        ],
    );
    assert_eq!(other.connections(), 0);
}

#[test]
fn sockets_are_denied_even_to_a_listed_server() {
    let (server, udp) = (Server::plain(), UdpSocket::bind("127.0.0.1:0").unwrap());
    expect(
        &allowing(&server, ""),
        &[
            (format!("tcp 127.0.0.1:{}", server.port), "error: Permission denied"),
            (format!("udp {}", udp.local_addr().unwrap()), "error: Permission denied"),
        ],
    );
    assert_eq!(server.connections(), 0);
}

#[test]
fn tls_needs_a_trusted_certificate_for_the_right_name() {
    let project = probe::project("");
    let port = Server::tls(&project).port;
    let servers = [format!("https://localhost:{port}"), format!("https://127.0.0.1:{port}")];
    project.flow(&probe::flow(&format!("allow: {{http: {servers:?}}}")));
    let orders = servers.map(|server| format!("get {server}/a"));

    obey_with(run_command(&project).env("SSL_CERT_FILE", project.path("cert.pem")), &orders);
    obey(&project, &orders[..1]).says("certificate verify failed");
    let refused = "error: TlsProtocolError";
    assert_eq!(project.lines("out"), ["200 /a", refused, refused]);
}

#[test]
fn a_body_is_capped_in_each_direction() {
    let server = Server::plain();
    let (get, post) = (format!("get {}/large", server.url()), format!("post {}/a", server.url()));
    expect(&allowing(&server, "limits: {output: 4MiB}"), &[(&get, "200 xxx"), (&post, "200 /a")]);
    let capped = allowing(&server, "limits: {output: 2MiB}");
    expect(&capped, &[(&get, "error in the body"), (&post, "error: HttpRequestBodySize")]);
    assert!(capped.read("out").contains("response body size exceeds"), "{}", capped.read("out"));
}

#[test]
fn a_server_that_stops_answering_is_given_up() {
    let server = Server::plain();
    for path in ["silent", "stalls"] {
        // The request ends first. On a machine too busy to tell, the trigger does, and is repeated.
        let project = allowing(&server, "limits: {time: 2s}, hold: all, penalty: 1ms");
        obey(&project, &[format!("get {}/{path}", server.url())]);
        assert!(
            project.read("out").to_lowercase().contains("timeout"),
            "{path}: {}",
            project.read("out")
        );
    }
}

#[test]
fn connections_are_used_again() {
    let server = Server::plain();
    expect(&allowing(&server, ""), &vec![(format!("get {}/a", server.url()), "200 /a"); 200]);
    assert!(server.connections() < 100, "{} connections", server.connections());
}

#[test]
fn a_request_waits_while_32_connections_are_open() {
    let server = Server::plain();
    let order = format!("crowd {}/stalls", server.url());
    expect(&allowing(&server, ""), &[(order, "ConnectionTimeout, and then 200")]);
    assert_eq!(server.connections(), 33);
}
