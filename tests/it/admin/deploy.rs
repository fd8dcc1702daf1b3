//! The files in deploy/. Each is read by its own ecosystem's checker, and then compared with what
//! the binary does.

use std::collections::BTreeSet;
use std::process::Command;

use headrace_tests::kafka::{Message, kafka, unique};
use headrace_tests::{Finished, Project, Running, binary, cache, repository};
use serde_json::Value;

use super::{FLOW, Host, keyed};

fn read(path: &str) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

fn promtool(arguments: &[&str]) -> Finished {
    let mut promtool = Command::new(cache().join("promtool"));
    Running::start(promtool.current_dir(repository()).args(arguments)).finish()
}

#[test]
fn systemd_accepts_the_unit() {
    let verify = |unit: &str| {
        // systemd also checks that the program exists.
        let unit = unit.replace("/usr/local/bin/headrace", &binary().to_string_lossy());
        let project = Project::new();
        project.write("headrace@.service", unit);
        let mut analyze = Command::new("systemd-analyze");
        // With this flag a warning about the unit fails the check, and one about another does not.
        analyze.args(["verify", "--recursive-errors=no"]);
        Running::start(analyze.arg(project.path("headrace@orders.service"))).finish()
    };
    let unit = read("deploy/headrace@.service");
    verify(&unit).succeeds();
    verify(&unit.replace("KillMode", "KilMode")).exits(1).says("KilMode");
}

#[test]
fn the_units_command_runs_a_flow_and_ends_with_the_statuses_that_it_expects() {
    let (unit, project) = (read("deploy/headrace@.service"), Project::new());
    let setting = |name| unit.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    // The project's folder stands for the root of the machine.
    let command = setting("ExecStart=").replace("%i", "orders").replace(" /", " ");
    let arguments: Vec<_> = command.split(' ').skip(1).collect();

    project.write("etc/headrace/orders.yaml", "sorces:");
    project.headrace(&arguments).exits(setting("RestartPreventExitStatus=").parse().unwrap());

    let mut run = project.write("etc/headrace/orders.yaml", FLOW).spawn(&arguments);
    run.send("good\nbad\n");
    run.finish().exits(setting("SuccessExitStatus=").parse().unwrap());
    assert_eq!(project.lines("etc/headrace/out.txt"), ["good"]);
    let state = setting("StateDirectory=").replace("%i", "orders");
    assert!(project.exists(&format!("var/lib/{state}/headrace.db")));
}

#[test]
fn the_manifest_fits_the_schemas_of_kubernetes() {
    let validate = |manifest: &str, version| {
        let mut checker = Command::new(cache().join("kubernetes-validate/bin/kubernetes-validate"));
        let mut checker = Running::start(checker.args(["--strict", "-k", version, "-"]));
        checker.send(manifest);
        checker.finish()
    };
    let manifest = read("deploy/kubernetes.yaml");
    for version in ["1.25", "1.37"] {
        // A resource of an unknown kind only gets a warning, so the passes are counted.
        let passed = validate(&manifest, version).succeeds().stdout.matches(" passed ").count();
        assert_eq!(passed, manifest.split("\n---\n").count());
    }
    let refused = validate(&manifest.replace("readinessProbe", "readyProbe"), "1.37").exits(1);
    assert!(refused.stdout.contains("readyProbe"), "{refused}");
}

#[test]
fn the_manifests_flow_runs_and_answers_its_probes_and_a_scrape() {
    const TOKEN: &str = "a-token-for-this-test";
    let (manifest, topic) = (read("deploy/kubernetes.yaml"), unique("orders"));
    let resources: Vec<Value> =
        manifest.split("\n---\n").map(|text| serde_saphyr::from_str(text).unwrap()).collect();
    let container = &resources[1]["spec"]["template"]["spec"]["containers"][0];
    let variable = |name: &str| {
        container["env"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
    };
    let port = &container["ports"][0];
    assert_eq!(variable("HEADRACE_ADMIN")["value"], format!("0.0.0.0:{}", port["containerPort"]));
    assert!(variable("HEADRACE_ADMIN_TOKEN")["valueFrom"]["secretKeyRef"].is_object());

    for suffix in ["", "-clean", "-dead"] {
        kafka().create_topic(&format!("{topic}{suffix}"), 1, &[]);
    }
    kafka().produce(&topic, [Message::new(r#"{"id":1}"#)]);
    let flow = resources[0]["data"]["flow.yaml"].as_str().unwrap().replace("orders", &topic);
    let project = Project::with_flow(&flow);
    let mut host = Host::start_by(project.command(&["run", "flow.yaml"]).envs([
        ("BROKERS", kafka().address.as_str()),
        ("HEADRACE_ADMIN", "127.0.0.1:0"),
        ("HEADRACE_ADMIN_TOKEN", TOKEN),
    ]));
    let offsets = kafka().offsets(&topic, &topic);
    host.process.wait_until("the record to finish", || offsets.lag() == 0);

    for probe in ["livenessProbe", "readinessProbe"].map(|name| &container[name]["httpGet"]) {
        assert_eq!(probe["port"], port["name"]);
        // The kubelet sends no token, and names the pod by its address.
        let request = format!("GET {}", probe["path"].as_str().unwrap());
        let is_good = || host.request(&request, &["Host: pod:8080"], "").status == 200;
        headrace_tests::wait_until(&request, is_good);
    }
    let page = host.request("GET /metrics", &[&format!("Authorization: Bearer {TOKEN}")], "").body;
    assert!(page.contains(&format!(r#"headrace_flow_info{{flow="{topic}""#)), "{page}");
}

#[test]
fn prometheus_accepts_its_configuration_and_each_alert_fires_when_it_should() {
    promtool(&["check", "config", "--syntax-only", "deploy/prometheus.yaml"]).succeeds();
    promtool(&["test", "rules", "tests/it/admin/alerts.promtool.yaml"]).succeeds();
}

#[test]
fn each_alert_is_documented_and_tested_and_selects_a_series_that_a_run_has() {
    let rules: Value = serde_saphyr::from_str(&read("deploy/alerts.yaml")).unwrap();
    let rules = rules["groups"][0]["rules"].as_array().unwrap();
    let alerts: BTreeSet<_> = rules.iter().map(|rule| rule["alert"].as_str().unwrap()).collect();
    for text in ["docs/metrics.md", "tests/it/admin/alerts.promtool.yaml"].map(read) {
        let words = text.split(|c: char| !c.is_alphanumeric());
        let is_alert = |word: &&str| word.starts_with("Headrace") && *word != "Headrace";
        assert_eq!(words.filter(is_alert).collect::<BTreeSet<_>>(), alerts);
    }

    let project = keyed::project(keyed::FLOW);
    let host = Host::start(&project);
    let page = headrace_tests::wait_for("the source's lane", || {
        Some(host.get("/metrics").body).filter(|page| page.contains("entry=\""))
    });
    // Prometheus itself makes the series `up`.
    for rule in rules.iter().filter(|rule| rule["alert"] != "HeadraceHostDown") {
        let expression = rule["expr"].as_str().unwrap();
        let selector = &expression[expression.find("headrace_").unwrap()..];
        let selector = selector.split([' ', '[', '}']).next().unwrap();
        let (metric, label) = selector.split_once('{').unwrap_or((selector, ""));
        let mut samples = page.lines().filter_map(|line| line.split_once('{'));
        assert!(samples.any(|(name, rest)| name == metric && rest.contains(label)), "{selector}");
    }
}
