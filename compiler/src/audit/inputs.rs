//! What rustc says that it read while compiling an extension.

use std::path::Path;

use splinter_artifact::Source;

/// An error for each file in `dep_info` that is not the extension's own.
pub(crate) fn foreign_files(dep_info: &str, source: &Source) -> Vec<String> {
    // Each input has a rule of its own, with nothing after the colon.
    let rules = dep_info.lines().filter(|line| !line.starts_with("# env-dep:"));
    let files = rules.filter_map(|line| line.strip_suffix(':')).map(|it| it.replace("\\ ", " "));
    let is_own = |file: &String| {
        source.files.contains_key(file) || source.files.keys().any(|own| Path::new(own) == file)
    };
    files.filter(|file| !is_own(file)).map(|file| error("file", &file)).collect()
}

/// An error for each environment variable in `dep_info`.
pub(crate) fn variables(dep_info: &str) -> Vec<String> {
    let entries = dep_info.lines().filter_map(|line| line.strip_prefix("# env-dep:"));
    entries.map(|it| error("variable", it.split_once('=').map_or(it, |it| it.0))).collect()
}

fn error(kind: &str, name: &str) -> String {
    format!(
        "error: a macro reads the {kind} `{name}`, but an extension cannot read the build machine"
    )
}
