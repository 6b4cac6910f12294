//! The published crates that an extension may use, and the version and features of each.

use semver::{Version, VersionReq};
use toml::{Table, Value};

const MANIFEST: &str = include_str!("../toolkit/toolkit.toml");
pub(crate) const LOCK: &str = include_str!("../toolkit/toolkit.lock");

/// The crates that the first compilation builds, and that every crate is given.
pub(crate) const STANDARD: [&str; 4] = ["blowfish", "bytemuck", "libm", "serde"];

/// The crates that are built when an extension first uses one. Those that exchange types through a
/// common dependency are built together.
pub(crate) const OPTIONAL: [&[&str]; 7] =
    [&["base64"], &["hex"], &["hmac", "sha2"], &["rand"], &["regex"], &["serde_json"], &["uuid"]];

pub(crate) fn optional() -> impl Iterator<Item = &'static str> {
    OPTIONAL.into_iter().flatten().copied()
}

pub(crate) fn is_optional(name: &str) -> bool {
    optional().any(|known| known == name)
}

pub(crate) fn contains(name: &str) -> bool {
    STANDARD.contains(&name) || is_optional(name)
}

/// All their names, for a message.
pub(crate) fn list() -> String {
    STANDARD.into_iter().chain(optional()).collect::<Vec<_>>().join(", ")
}

/// The name of each, with the line of a Cargo.toml that asks for what the compiler has.
pub(crate) fn dependency_lines() -> impl Iterator<Item = (&'static str, String)> {
    MANIFEST.lines().filter_map(|line| {
        let name = line.split_once(" = ")?.0;
        contains(name).then(|| (name, line.replace(", optional = true", "")))
    })
}

/// Checks that the compiler's copy of the crate `name` is one that a dependency asks for.
///
/// Default features are not held against it: they mostly add `std`, and `cargo add` leaves them on.
pub(crate) fn check<'a>(
    name: &str,
    requirement: Option<&str>,
    features: impl IntoIterator<Item = &'a String>,
) -> Result<(), String> {
    let refuse = |problem: String| {
        let line = dependency_lines().find(|(known, _)| *known == name).unwrap_or_default().1;
        Err(format!("{problem}\nhelp: this is what the compiler has: {line}"))
    };
    if let Some(text) = requirement {
        let requirement = VersionReq::parse(text)
            .map_err(|error| format!("the version {text:?} of `{name}` cannot be read: {error}"))?;
        let version = version_of(name);
        if !requirement.matches(&version) {
            return refuse(format!(
                "version {text} of `{name}` is not available: an extension gets {version}"
            ));
        }
    }
    let given = features_of(name);
    match features.into_iter().find(|it| *it != "default" && !given.contains(it)) {
        Some(feature) => refuse(format!("the feature `{feature}` of `{name}` is not available")),
        None => Ok(()),
    }
}

fn version_of(name: &str) -> Version {
    let lock: Table = LOCK.parse().expect("cargo has read the toolkit's lock file");
    let mut packages = lock["package"].as_array().into_iter().flatten();
    let package = packages.find(|package| package["name"].as_str() == Some(name));
    let version = package.and_then(|package| package["version"].as_str()?.parse().ok());
    version.expect("every allowed crate is locked")
}

fn features_of(name: &str) -> Vec<String> {
    let manifest: Table = MANIFEST.parse().expect("cargo has read the toolkit's manifest");
    let features = manifest["dependencies"][name].get("features").and_then(Value::as_array);
    features.into_iter().flatten().filter_map(Value::as_str).map(String::from).collect()
}
