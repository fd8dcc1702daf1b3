//! Finds plugins, bundled, on disk or in a registry, and compiles them.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{env, fs};

use anyhow::anyhow;
use headrace_connector::units::{Size, Span};
use headrace_sandbox::{CompileLimits, MAX_PLUGIN_BYTES, Plugin, Sandbox, TransientFailure};
use include_dir::{Dir, include_dir};

use crate::yaml::Problem;

static BUNDLED: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../plugins/built");
const SUFFIX: &str = ".wasm.zst";
/// The plugin in which the host runs the filters of `partition-by` and `event-time`. Users are not shown it.
const INTERNAL: &str = "extract";

/// The names of the plugins inside the binary that flows may use, sorted.
pub fn bundled_plugins() -> Vec<&'static str> {
    let names = BUNDLED.files().filter_map(|file| file.path().to_str()?.strip_suffix(SUFFIX));
    let mut names: Vec<_> = names.filter(|&name| name != INTERNAL).collect();
    names.sort_unstable();
    names
}

/// `$HEADRACE_CACHE`, or Headrace's part of the user's cache folder.
pub fn cache_directory() -> Option<PathBuf> {
    let chosen = env::var_os("HEADRACE_CACHE").filter(|path| !path.is_empty());
    let usual = || Some(directories_next::BaseDirs::new()?.cache_dir().join("headrace"));
    chosen.map(PathBuf::from).or_else(usual)
}

/// A sandbox with the user's compile cache and limits. It compiles in child processes, so the
/// program's `main` must begin with [`headrace_sandbox::serve_as_compiler`].
pub fn open_sandbox() -> anyhow::Result<Sandbox> {
    let usual = CompileLimits::default();
    let limits = CompileLimits {
        memory: variable(CompileLimits::MEMORY_VARIABLE)?.map_or(usual.memory, |Size(it)| it),
        time: variable(CompileLimits::TIME_VARIABLE)?.map_or(usual.time, |Span(it)| it),
    };
    // A folder of its own, since any file there may be deleted to make room.
    let cache = cache_directory().map(|cache| cache.join("compiled"));
    Sandbox::with_child_compiler(cache.as_deref(), limits)
}

fn variable<T: FromStr<Err = String>>(name: &str) -> anyhow::Result<Option<T>> {
    let text = env::var_os(name).filter(|text| !text.is_empty());
    let value = text.map(|text| text.to_string_lossy().parse::<T>());
    value.transpose().map_err(|cause| anyhow!("{name}: {cause}"))
}

/// What a `plugin` key or argument names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PluginSource {
    Bundled(String),
    File(PathBuf),
    /// An `oci://` reference as it was written. It is checked when it is read.
    Registry(String),
}

impl PluginSource {
    /// A path has a dot or a slash, so no file can shadow a bundled plugin, and no bundled plugin
    /// of a later release can shadow a file.
    pub fn new(text: &str, base: &Path) -> Self {
        if text.starts_with(headrace_registry::SCHEME) {
            Self::Registry(text.to_owned())
        } else if text.contains(['.', '/']) {
            Self::File(base.join(text))
        } else {
            Self::Bundled(text.to_owned())
        }
    }

    /// Reads and compiles it.
    pub fn load(&self, sandbox: &Sandbox) -> Result<Plugin, Problem> {
        self.compile(sandbox, &self.read()?)
    }

    pub fn read(&self) -> Result<Vec<u8>, Problem> {
        match self {
            Self::Bundled(name) => {
                let file = BUNDLED.get_file(format!("{name}{SUFFIX}")).ok_or_else(|| {
                    Problem::new(format!("`{name}` is neither a bundled plugin nor a path"))
                        .suggest(name, &bundled_plugins())
                })?;
                zstd::decode_all(file.contents()).map_err(Problem::new)
            }
            Self::File(path) => read_file(path).map_err(|error| {
                let problem = Problem::new(format!("cannot read the plugin `{self}`: {error}"));
                match error.kind() {
                    ErrorKind::NotFound if self.to_string().contains(':') => {
                        problem.help("a plugin in a registry is written oci://REGISTRY/NAME:TAG")
                    }
                    ErrorKind::NotFound => problem.help("is it built? `headrace build` does that"),
                    _ => problem,
                }
            }),
            Self::Registry(reference) => crate::registry::pull(reference),
        }
    }

    pub fn compile(&self, sandbox: &Sandbox, bytes: &[u8]) -> Result<Plugin, Problem> {
        let refused = |error: anyhow::Error| Problem {
            is_transient: error.is::<TransientFailure>(),
            ..Problem::new(format!("cannot load the plugin `{self}`: {error:#}"))
        };
        let name = match self {
            Self::Bundled(name) if name == INTERNAL => "built-in filters".to_owned(),
            _ => self.to_string(),
        };
        sandbox.load_named(&name, bytes).map_err(refused)
    }
}

/// A file that is too large is refused unread, since it might not fit in the host's memory.
fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let (file, limit) = (fs::File::open(path)?, MAX_PLUGIN_BYTES as u64);
    let size = file.metadata()?.len();
    if size > limit {
        return Err(io::Error::other(format!("the file is larger than {} MiB", limit >> 20)));
    }
    // A pipe or a device has no size.
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl std::fmt::Display for PluginSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Bundled(name) | Self::Registry(name) => f.write_str(name),
            Self::File(path) => path.display().fmt(f),
        }
    }
}
