//! C: clang and wasi-libc, as Zig's makers publish them on PyPI.

use std::path::Path;

use anyhow::Result;

use super::{Project, tools};

pub(super) fn build(project: &Project, output: &Path) -> Result<()> {
    let mut cc = tools::python_with_toolchain(project)?;
    cc.args(["-m", "ziglang", "cc", "-target", "wasm32-wasi", "-mexec-model=reactor"]);
    // Zig's own stack would take 16 MiB of each instance's memory limit.
    cc.arg("-Wl,-z,stack-size=1048576");
    // So that the SDK's calls for each record are inlined into the processor.
    cc.arg("-flto");
    // Address 0 is ordinary memory in WebAssembly, so a NULL pointer would give wrong data and no trap.
    cc.args(["-fsanitize=null", "-fsanitize-trap=null"]);
    // An optimized build defines NDEBUG, but a failed `assert` is how C names a file and line.
    cc.args(["-O2", "-g", "-UNDEBUG", "-Wall", "-Isdk", "-I.", "-o"]).arg(output);
    for file in project.sources()?.iter().flat_map(|(_, files)| files) {
        if file.extension().is_some_and(|extension| extension == "c") {
            cc.arg(file.strip_prefix(&project.root)?);
        }
    }
    tools::run("the C compiler", &mut cc)?;
    tools::embed_wit(output)
}
