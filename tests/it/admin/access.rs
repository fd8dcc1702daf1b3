//! Who may use `--admin`.

use headrace_tests::Project;

use super::{FLOW, Host, RUN, node};

const TOKEN: &str = "0123456789abcdef0123";

#[test]
fn an_address_beyond_loopback_is_refused_without_a_token() {
    let project = Project::with_flow(FLOW);
    let refused = project.headrace(&["run", "flow.yaml", "--admin", "0.0.0.0:0"]);
    refused.exits(2).says("needs a token").says("HEADRACE_ADMIN_TOKEN");
    assert!(!project.exists(".headrace"));
}

#[test]
fn a_bad_address_a_weak_token_or_a_taken_port_stops_the_run() {
    let project = Project::with_flow(FLOW);
    project.headrace(&["run", "flow.yaml", "--admin", "eighty"]).exits(2).says("HOST:PORT");

    project.write("token", "\n");
    let weak = project.headrace(&[&RUN[..], &["--admin-token-file", "token"]].concat());
    weak.exits(2).says("at least 16");

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    let refused = project.headrace(&["run", "flow.yaml", "--admin", &port]);
    refused.exits(1).says(&format!("cannot listen on 127.0.0.1:{port}"));
}

#[test]
fn a_token_guards_the_api_and_the_metrics_but_not_the_probes() {
    let project = Project::with_flow(FLOW);
    let host = Host::start_by(project.command(&RUN).env("HEADRACE_ADMIN_TOKEN", TOKEN));
    let right = format!("Authorization: Bearer {TOKEN}");

    for line in ["GET /api/v1/status", "GET /metrics", "POST /api/v1/pause", "GET /api/v1/failures"]
    {
        assert_eq!(host.request(line, &[], "").status, 401, "{line}");
        assert_eq!(host.request(line, &[&format!("{right}4")], "").status, 401, "{line}");
        assert_eq!(host.request(line, &[&right, "Host: flows.test"], "").status, 200, "{line}");
    }
    for path in ["/healthz", "/readyz", "/", "/app.js"] {
        assert_eq!(host.get(path).status, 200, "{path}");
    }
    project.headrace(&["status", "flow.yaml", "--json"]).succeeds();
    assert!(!host.process.stderr().contains(TOKEN));
}

#[test]
fn another_sites_page_can_neither_read_nor_act() {
    let project = Project::with_flow(FLOW);
    let host = Host::start(&project);
    let foreign: [&[&str]; 6] = [
        &["Origin: http://other.test"],
        &["Origin: http://127.0.0.1:1"],
        &["Origin: null"],
        &["Sec-Fetch-Site: same-site"],
        &["Host: rebound.test", "Origin: http://rebound.test", "Sec-Fetch-Site: same-origin"],
        &["Host: localhost.other.test"],
    ];
    for headers in foreign {
        for line in ["GET /api/v1/status", "GET /metrics", "POST /api/v1/pause"] {
            let response = host.request(line, headers, "");
            assert_eq!(response.status, 403, "{line} with {headers:?}");
            assert!(!response.head.contains("access-control"));
        }
    }
    assert_eq!(host.get("/api/v1/pause").status, 405);
    assert_ne!(node(&host.get("/api/v1/status").json(), "input")["condition"]["state"], "paused");

    let own: [&[&str]; 2] =
        [&["Host: localhost:80", "Origin: http://localhost:80"], &["Host: [::1]"]];
    for headers in own {
        assert_eq!(host.request("GET /api/v1/status", headers, "").status, 200, "{headers:?}");
    }
    let page = host.get("/").head;
    assert!(
        page.contains("default-src 'none'") && page.contains("frame-ancestors 'none'"),
        "{page}"
    );
}
