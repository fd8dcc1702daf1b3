//! `include_dir!` does not tell cargo which files it embeds.

fn main() {
    for folder in ["console/page", "../../guest-sdk", "../../wit"] {
        println!("cargo::rerun-if-changed={folder}");
    }
}
