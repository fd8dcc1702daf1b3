//! Which releases a Python build installs. It never takes an older one because the newest is native.

use std::process::Command;

use headrace_tests::{Finished, Project};

use super::build;

const PURE: &str = "py3-none-any";
const NATIVE: &str = "cp314-cp314-manylinux_2_17_x86_64";

/// Writes a wheel of one module into the folder `wheels`, and returns its path.
pub fn wheel(project: &Project, release: &str, tag: &str, metadata: &str, code: &str) -> String {
    let (name, version) = release.split_once('-').unwrap();
    let module = if tag == PURE { format!("{name}.py") } else { format!("{name}.so") };
    let (parts, info) = (Project::new(), format!("{release}.dist-info"));
    let about = format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}\n");
    parts
        .write(&module, code)
        .write(&format!("{info}/METADATA"), about)
        .write(&format!("{info}/WHEEL"), format!("Wheel-Version: 1.0\nTag: {tag}\n"))
        .write(&format!("{info}/RECORD"), format!("{module},,\n"));
    let path = format!("wheels/{release}-{tag}.whl");
    project.write(&path, "");
    let mut zip = Command::new("python3");
    zip.args(["-m", "zipfile", "--create"]).arg(project.path(&path)).args([module, info]);
    assert!(zip.current_dir(parts.root()).status().unwrap().success());
    path
}

fn refused(project: &Project, requirements: &str) -> Finished {
    project.write("processor.py", "").write("requirements.txt", requirements);
    build(project.root()).exits(1).says("native code").says("`pydantic<2`")
}

#[test]
fn pydantic_is_refused_by_name_and_not_replaced_by_version_1() {
    let built = refused(&Project::new(), "pydantic\n").says("WebAssembly: pydantic_core 2.");
    assert!(built.stderr.contains(", needed by pydantic 2."), "{built}");
}

#[test]
fn each_release_is_the_one_that_cpython_would_get() {
    let project = Project::new();
    for (release, tag, metadata) in [
        ("fast-1", PURE, ""),
        ("fast-2", NATIVE, ""),
        ("elsewhere-1", PURE, ""),
        ("elsewhere-2", "cp39-cp39-macosx_11_0_arm64", ""),
        ("top-1", PURE, "Requires-Dist: middle"),
        ("middle-1", PURE, ""),
        ("middle-2", PURE, "Requires-Dist: deep"),
        ("deep-1", PURE, ""),
        ("deep-2", NATIVE, ""),
        ("both-1", NATIVE, ""),
        ("both-1", PURE, ""),
        ("pinned-1", PURE, ""),
        ("pinned-2", NATIVE, ""),
        ("recent-1", PURE, ""),
        (
            "recent-2",
            PURE,
            "Requires-Python: >=3.14\nRequires-Dist: shim; python_version >= '3.14'",
        ),
        ("shim-1", PURE, "Requires-Dist: absent; platform_machine != 'wasm32'"),
    ] {
        wheel(&project, release, tag, metadata, "");
    }
    // One build shows all of it: what is refused, and what was installed beside that.
    let wanted =
        "--no-index\n--find-links wheels\n-r more.txt\nelsewhere\ntop\nboth\npinned<2\nrecent\n";
    project.write("more.txt", "fast\n");
    refused(&project, wanted)
        .says("WebAssembly: deep 2, needed by middle 2, needed by top 1; elsewhere 2; fast 2\n");

    let installed = project.list(".build/packages/lib/site-packages");
    for name in ["both.py", "pinned.py", "recent-2.dist-info", "shim.py"] {
        assert!(installed.iter().any(|it| it == name), "{name} is not among {installed:?}");
    }
}
