//! The Cargo.toml of an extension, or of one of its path crates. The compiler does not run cargo on
//! it, so whatever it asks for that would be left undone is refused.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use crate::source;

/// The path of the crate's root.
pub(crate) const ROOT: &str = "src/lib.rs";

pub(crate) const API: &str = "splinter-api";

/// A package that can be compiled without cargo.
pub(crate) struct Package {
    pub(crate) name: String,
    /// The name by which code knows it.
    pub(crate) library: String,
    pub(crate) edition: String,
    /// What each feature turns on, with the features that optional dependencies imply.
    pub(crate) features: BTreeMap<String, Vec<String>>,
    /// Those for every target, without the API.
    pub(crate) dependencies: Vec<Dependency>,
    /// The Cargo.toml of its workspace, if it takes anything from there.
    pub(crate) workspace: Option<PathBuf>,
}

/// An entry under `[dependencies]`.
pub(crate) struct Dependency {
    pub(crate) key: String,
    /// The package that it means, if that is given apart from the key.
    pub(crate) package: Option<String>,
    pub(crate) version: Option<String>,
    pub(crate) folder: Option<PathBuf>,
    /// It comes from git, or from a registry that is not the usual one.
    pub(crate) is_foreign: bool,
    pub(crate) is_optional: bool,
    pub(crate) default_features: bool,
    pub(crate) features: Vec<String>,
}

impl Package {
    /// The package in `folder`, or why it cannot be part of an extension.
    pub(crate) fn parse(manifest: &str, folder: &Path) -> Result<Self, String> {
        let manifest = Value::Table(toml::from_str(manifest).map_err(|error| error.to_string())?);
        let setting = |table, key| manifest.get(table).and_then(|table| table.get(key));
        let name = setting("package", "name").and_then(Value::as_str);
        let name = name.ok_or("it has no `name` under `[package]`")?;
        check_targets(&manifest, folder)?;

        let mut workspace = Workspace { manifest: &manifest, folder, found: None };
        let edition = match setting("package", "edition") {
            Some(edition) if is_inherited(edition) => Some(workspace.get("package", "edition")?.0),
            edition => edition.cloned(),
        };
        let mut dependencies = Vec::new();
        let targets = manifest.get("target").and_then(Value::as_table).into_iter();
        for scope in targets.flat_map(Table::values).chain([&manifest]) {
            if let Some((name, _)) = entries(scope, "build-dependencies").next() {
                return Err(format!(
                    "an extension has no build script to use the dependency `{name}`"
                ));
            }
            // A copy of the API goes by a package name of its own.
            let is_api = |key: &str| key.replace('_', "-") == API;
            for (key, details) in entries(scope, "dependencies").filter(|(key, _)| !is_api(key)) {
                dependencies.push(Dependency::read(key, details, &mut workspace)?);
            }
        }
        Ok(Self {
            name: name.into(),
            library: setting("lib", "name")
                .and_then(Value::as_str)
                .unwrap_or(name)
                .replace('-', "_"),
            edition: edition.as_ref().and_then(Value::as_str).unwrap_or("2015").into(),
            features: features(&manifest, &dependencies),
            dependencies,
            workspace: workspace.found.map(|(root, _)| root.join("Cargo.toml")),
        })
    }
}

impl Dependency {
    fn read(key: &str, own: &Value, workspace: &mut Workspace) -> Result<Self, String> {
        let mut features = strings(own.get("features"));
        let (details, base) = if is_inherited(own) {
            let (details, root) = workspace.get("dependencies", key)?;
            features.extend(strings(details.get("features")));
            (details, root)
        } else {
            (own.clone(), workspace.folder.into())
        };
        let text = |key| details.get(key).and_then(Value::as_str).map(String::from);
        let defaults = |entry: &Value| {
            entry.get("default-features").or(entry.get("default_features"))?.as_bool()
        };
        Ok(Self {
            key: key.into(),
            package: text("package"),
            version: details.as_str().map(String::from).or_else(|| text("version")),
            folder: text("path").map(|path| base.join(path)),
            is_foreign: text("git").or_else(|| text("registry")).is_some(),
            is_optional: own.get("optional").and_then(Value::as_bool) == Some(true),
            default_features: defaults(own) == Some(true) || defaults(&details) != Some(false),
            features,
        })
    }
}

/// The workspace of a package, which is sought only if the package takes something from it.
struct Workspace<'a> {
    manifest: &'a Value,
    folder: &'a Path,
    /// Its folder and its `[workspace]` table.
    found: Option<(PathBuf, Value)>,
}

impl Workspace<'_> {
    /// The value of `key` under `[workspace.table]`, and the folder at which its paths start.
    fn get(&mut self, table: &str, key: &str) -> Result<(Value, PathBuf), String> {
        if self.found.is_none() {
            self.found = self.find()?;
        }
        let found = self.found.as_ref();
        let value =
            found.and_then(|(root, it)| Some((it.get(table)?.get(key)?.clone(), root.clone())));
        value.ok_or_else(|| format!("no workspace has `{key}` under `[workspace.{table}]`"))
    }

    fn find(&self) -> Result<Option<(PathBuf, Value)>, String> {
        let named = self.manifest.get("package").and_then(|it| it.get("workspace")?.as_str());
        let start = self.folder.join(named.unwrap_or(".")).canonicalize();
        for root in
            start.map_err(|error| format!("cannot find its workspace: {error}"))?.ancestors()
        {
            let path = root.join("Cargo.toml");
            if !path.exists() {
                continue;
            }
            let text = source::read_text(&path).map_err(|error| error.to_string())?;
            let mut manifest: Table =
                text.parse().map_err(|error| format!("{}: {error}", path.display()))?;
            if let Some(workspace) = manifest.remove("workspace") {
                return Ok(Some((root.into(), workspace)));
            }
        }
        Ok(None)
    }
}

fn check_targets(manifest: &Value, folder: &Path) -> Result<(), String> {
    let setting = |table, key| manifest.get(table).and_then(|table| table.get(key));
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
    Ok(())
}

fn features(manifest: &Value, dependencies: &[Dependency]) -> BTreeMap<String, Vec<String>> {
    let written = entries(manifest, "features");
    let mut features: BTreeMap<_, _> =
        written.map(|(name, implied)| (name.clone(), strings(Some(implied)))).collect();
    for Dependency { key, .. } in dependencies.iter().filter(|it| it.is_optional) {
        let switch = format!("dep:{key}");
        if !features.values().flatten().any(|implied| *implied == switch) {
            features.entry(key.clone()).or_insert(vec![switch]);
        }
    }
    features
}

fn entries<'a>(scope: &'a Value, table: &str) -> impl Iterator<Item = (&'a String, &'a Value)> {
    scope.get(table).and_then(Value::as_table).into_iter().flatten()
}

fn strings(list: Option<&Value>) -> Vec<String> {
    let items = list.and_then(Value::as_array).into_iter().flatten();
    items.filter_map(Value::as_str).map(String::from).collect()
}

fn is_inherited(value: &Value) -> bool {
    value.get("workspace").and_then(Value::as_bool) == Some(true)
}
