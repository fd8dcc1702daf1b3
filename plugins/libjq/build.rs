//! Links the library that the `build` script beside this file makes.

use std::env;
use std::process::{Command, Stdio};

fn main() {
    let is_wasm = env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|arch| arch == "wasm32");
    let mut script = Command::new("./build");
    script.arg(if is_wasm { "wasm" } else { "native" }).stderr(Stdio::inherit());
    let built = script.output().expect("the build script starts");
    assert!(built.status.success(), "libjq could not be built");
    let folder = String::from_utf8(built.stdout).expect("a path in UTF-8");

    println!("cargo::rustc-link-search={}", folder.trim_end());
    println!("cargo::rustc-link-lib=static=jq");
    println!("cargo::rerun-if-changed=build");
    println!("cargo::rerun-if-changed=c");
}
