//! An extension's Cargo.toml. The compiler does not run cargo on it, so whatever it asks for that
//! would be left undone is refused.

use std::path::Path;

use toml::{Table, Value};

/// The path of the crate's root.
pub(crate) const ROOT: &str = "src/lib.rs";

/// The crates that an extension may depend on: those in `toolkit/toolkit.toml`.
pub(crate) const ALLOWED_CRATES: [&str; 4] = ["blowfish", "bytemuck", "libm", "serde"];

const API: &str = "splinter-api";

/// The name of the package in `folder`, or why it cannot be an extension.
pub(crate) fn name(manifest: &str, folder: &Path) -> Result<String, String> {
    let manifest = Value::Table(toml::from_str(manifest).map_err(|error| error.to_string())?);
    let setting = |table, key| manifest.get(table).and_then(|table| table.get(key));
    let name = setting("package", "name").and_then(Value::as_str);
    let name = name.ok_or("it has no `name` under `[package]`")?;

    let script = setting("package", "build").map(|build| build.as_bool() != Some(false));
    if script.unwrap_or_else(|| folder.join("build.rs").exists()) {
        return Err("an extension cannot have a build script (build.rs), which would run on the \
                    server: put what it generates under src/"
            .into());
    }
    let kinds = setting("lib", "crate-type").and_then(Value::as_array);
    let is_set = |key| setting("lib", key).and_then(Value::as_bool) == Some(true);
    if is_set("proc-macro")
        || is_set("proc_macro")
        || kinds.is_some_and(|kinds| kinds.contains(&"proc-macro".into()))
    {
        return Err("an extension cannot be a proc-macro crate: use `macro_rules!`".into());
    }
    let root = setting("lib", "path").and_then(Value::as_str);
    if root.is_some_and(|root| root.trim_start_matches("./") != ROOT) {
        return Err(format!("an extension's root must be {ROOT}: remove `path` under `[lib]`"));
    }

    let targets = manifest.get("target").and_then(Value::as_table).into_iter();
    for scope in targets.flat_map(Table::values).chain([&manifest]) {
        check_dependencies(scope)?;
    }
    Ok(name.into())
}

fn check_dependencies(scope: &Value) -> Result<(), String> {
    let entries = |kind| scope.get(kind).and_then(Value::as_table).into_iter().flatten();
    if let Some((name, _)) = entries("build-dependencies").next() {
        return Err(format!("an extension has no build script to use the dependency `{name}`"));
    }
    // A copy of the API goes by a package name of its own.
    for (name, details) in entries("dependencies").filter(|(name, _)| name.replace('_', "-") != API)
    {
        let package = details.get("package").and_then(Value::as_str).unwrap_or(name);
        if !ALLOWED_CRATES.contains(&package) {
            return Err(format!(
                "the dependency `{package}` is not allowed: an extension can use only {API}, {}; \
                 a crate for tests belongs under `[dev-dependencies]`",
                ALLOWED_CRATES.join(", ")
            ));
        }
        if package != name {
            return Err(format!("the dependency `{package}` cannot be renamed to `{name}`"));
        }
    }
    Ok(())
}
