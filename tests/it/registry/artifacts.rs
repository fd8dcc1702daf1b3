//! What is in the registry, as skopeo reads and writes it.

use serde_json::json;

use super::*;

/// Copies between a reference and `dir:FOLDER`.
#[track_caller]
fn skopeo_copy(host: &Host, from: &str, to: &str) {
    let mut skopeo = Command::new("skopeo");
    skopeo.args(["--insecure-policy", "copy", "--src-tls-verify=false", "--dest-tls-verify=false"]);
    skopeo.args(["--src-no-creds", "--dest-no-creds", "--preserve-digests"]);
    skopeo.args([from, to].map(|it| it.replace("oci://", "docker://")));
    skopeo.current_dir(host.project.root()).env("HOME", host.project.root());
    Running::start(&mut skopeo).finish().succeeds();
}

/// Puts a manifest with an empty config and these layers into the registry, after `change`.
#[track_caller]
fn put(
    registry: &Registry,
    tag: &str,
    (config_type, layers): (&str, &[(&str, &[u8])]),
    change: impl FnOnce(&mut Value),
) -> String {
    let host = Host::new();
    let descriptor = |&(kind, bytes): &(&str, &[u8])| {
        host.project.write(&digest(bytes).replace("sha256:", "image/"), bytes);
        json!({"mediaType": kind, "digest": digest(bytes), "size": bytes.len()})
    };
    let mut manifest = json!({
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": descriptor(&(config_type, b"{}")),
        "layers": Vec::from_iter(layers.iter().map(descriptor)),
    });
    host.project.write("image/manifest.json", manifest.to_string());
    let reference = registry.reference(&format!("foreign:{tag}"));
    skopeo_copy(&host, "dir:image", &reference);

    // skopeo would refuse a manifest that does not fit its blobs.
    change(&mut manifest);
    let kind = format!("Content-Type: {}", manifest["mediaType"].as_str().unwrap());
    let request = ["-X", "PUT", "-H", &kind, "--data-binary", &manifest.to_string()];
    curl(registry, &format!("foreign/manifests/{tag}"), &request);
    reference
}

#[test]
fn a_push_is_a_standard_wasm_artifact_that_depends_only_on_the_file() {
    let (registry, host) = (Registry::started(), Host::new());
    let (tag, plugin) = (registry.reference("team/probe:1.0"), probe::version("one"));
    let pinned = host.push("one", &tag);
    skopeo_copy(&host, &tag, "dir:copy");

    let blob = |descriptor: &Value| {
        host.project.bytes(&descriptor["digest"].as_str().unwrap().replace("sha256:", "copy/"))
    };
    let manifest = host.project.bytes("copy/manifest.json");
    assert_eq!(pinned, registry.reference(&format!("team/probe@{}", digest(&manifest))));
    let manifest: Value = serde_json::from_slice(&manifest).unwrap();
    assert_eq!(manifest["mediaType"], MANIFEST_TYPE);
    assert_eq!(manifest["config"]["mediaType"], "application/vnd.wasm.config.v0+json");
    let [layer] = &manifest["layers"].as_array().unwrap()[..] else { panic!("{manifest}") };
    assert!(layer["mediaType"] == "application/wasm" && blob(layer) == plugin);

    let config: Value = serde_json::from_slice(&blob(&manifest["config"])).unwrap();
    assert!(config["architecture"] == "wasm" && config["os"] == "wasip2", "{config}");
    assert_eq!(config["layerDigests"], json!([digest(&plugin)]));
    for (list, name) in [("exports", "headrace:processor/plugin@"), ("imports", "wasi:io/")] {
        let names = config["component"][list].as_array().unwrap();
        let names = Vec::from_iter(names.iter().map(|it| it.as_str().unwrap()));
        assert!(names.iter().any(|it| it.starts_with(name)), "{config}");
        assert!(names.iter().all(|it| it.contains(':')), "only the outermost names: {config}");
    }

    let elsewhere = Host::new();
    elsewhere.project.write("renamed.wasm", plugin);
    let again = elsewhere.headrace(&["push", "renamed.wasm", &registry.reference("other:2")]);
    assert_eq!(manifest_digest(again.succeeds().stdout.trim_end()), manifest_digest(&pinned));
}

#[test]
fn another_tools_wasm_artifact_is_pulled_and_anything_else_is_named() {
    const WASM: &str = "application/vnd.wasm.config.v0+json";
    let (registry, host, plugin) = (Registry::started(), Host::new(), probe::version("one"));
    let layer = ("application/wasm", &plugin[..]);
    host.flow(&put(&registry, "wasm", (WASM, &[layer]), |_| ()), "").runs("one");

    let refused =
        |reference: String, why| _ = host.headrace(&["inspect", &reference]).exits(2).says(why);
    let files = [("application/vnd.oci.image.layer.v1.tar", &b"files"[..])];
    let image = ("application/vnd.oci.image.config.v1+json", &files[..]);
    refused(put(&registry, "image", image, |_| ()), "it is a container image, not a Wasm artifact");
    let into_index = |manifest: &mut Value| {
        let text = manifest.to_string();
        let entry =
            json!({"mediaType": MANIFEST_TYPE, "digest": digest(&text), "size": text.len()});
        let kind = "application/vnd.oci.image.index.v1+json";
        *manifest = json!({"schemaVersion": 2, "mediaType": kind, "manifests": [entry]});
    };
    refused(put(&registry, "index", image, into_index), "an index of container images");
    let chart = "application/vnd.cncf.helm.config.v1+json";
    refused(put(&registry, "chart", (chart, &files), |_| ()), chart);
    refused(put(&registry, "two", (WASM, &[layer, layer]), |_| ()), "several Wasm layers");
    let enlarge = |manifest: &mut Value| manifest["layers"][0]["size"] = json!(1u64 << 40);
    refused(put(&registry, "huge", (WASM, &[layer]), enlarge), "up to 256 MiB");
}

#[test]
fn only_a_plugin_is_pushed_and_only_to_a_tag() {
    let (registry, host) = (Registry::started(), Host::new());
    let tag = registry.reference("probe:1");
    for (bytes, why) in [
        (b"#!/bin/sh".to_vec(), "not WebAssembly"),
        (wat::parse_str("(component)").unwrap(), "built for another interface"),
        (probe::version("one")[..5000].to_vec(), "cut short or corrupt"),
    ] {
        host.project.write("other.wasm", bytes);
        host.headrace(&["push", "other.wasm", &tag]).exits(2).says(why);
    }
    let pinned = registry.reference(&format!("probe@{}", digest("")));
    host.try_push("one", &pinned).exits(2).says("a plugin is pushed to a tag");
    host.try_push("one", &tag.replace("oci://", "")).exits(2).says("does not begin with `oci://`");
    assert_eq!(curl(&registry, "_catalog", &[]).trim(), r#"{"repositories":[]}"#);
}
