fn main() {
    // The console is embedded, and cargo cannot see which files that takes.
    println!("cargo::rerun-if-changed=console/page");
}
