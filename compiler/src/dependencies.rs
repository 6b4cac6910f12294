//! Follows an extension's dependencies on the author's disk, as cargo would, to make its [`Plan`].

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::error::IoContext;
use crate::package::{API, Dependency, Package};
use crate::plan::{self, Crate, Plan};
use crate::{Error, allowed, source};

/// An extension's package, and the path crates that it leads to.
pub(crate) struct Packages {
    /// The extension comes first.
    found: Vec<Found>,
}

struct Found {
    folder: PathBuf,
    package: Rc<Package>,
    /// All that any of its users has asked for.
    features: BTreeSet<String>,
    allowed: BTreeSet<String>,
    /// The places of its path crates in the list, by the names that its code uses.
    uses: BTreeMap<String, usize>,
}

impl Packages {
    /// Reads the manifests, beginning with the one in `folder`.
    pub(crate) fn read(folder: &Path) -> Result<Self, Error> {
        let mut packages = Self { found: Vec::new() };
        packages.add(folder, None)?;
        packages.follow(0)?;
        Ok(packages)
    }

    /// The name of the extension's package.
    pub(crate) fn name(&self) -> &str {
        &self.found[0].package.name
    }

    /// The name and the folder of each path crate.
    pub(crate) fn path_crates(&self) -> impl Iterator<Item = (&str, &Path)> {
        self.found[1..].iter().map(|it| (&*it.package.library, &*it.folder))
    }

    /// The files and folders that decide what the source is.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = PathBuf> {
        self.found.iter().flat_map(|Found { folder, package, .. }| {
            [folder.join("Cargo.toml"), folder.join("src")]
                .into_iter()
                .chain(package.workspace.clone())
        })
    }

    pub(crate) fn plan(&self) -> Result<Plan, Error> {
        let mut order = Vec::new();
        self.sort(0, &mut Vec::new(), &mut order)?;
        let name = |index: usize| match index {
            0 => plan::EXTENSION.to_owned(),
            _ => self.found[index].package.library.clone(),
        };
        let crates = order.into_iter().map(|index| {
            let Found { package, features, allowed, uses, .. } = &self.found[index];
            Crate {
                name: name(index),
                edition: if index == 0 { plan::EDITION.into() } else { package.edition.clone() },
                features: features.clone(),
                allowed: allowed.clone(),
                uses: uses.iter().map(|(alias, &used)| (alias.clone(), name(used))).collect(),
            }
        });
        Ok(Plan { crates: crates.collect() })
    }

    /// Puts a package into `order`, after all that it uses. `users` led to it.
    fn sort(
        &self,
        index: usize,
        users: &mut Vec<usize>,
        order: &mut Vec<usize>,
    ) -> Result<(), Error> {
        if users.contains(&index) {
            return Err(
                self.refusal(index, "it depends on itself, directly or through other crates")
            );
        }
        if !order.contains(&index) {
            users.push(index);
            for &used in self.found[index].uses.values() {
                self.sort(used, users, order)?;
            }
            users.pop();
            order.push(index);
        }
        Ok(())
    }

    /// Reads the package in `folder`, which is a path crate if another names it by a `key`.
    fn add(&mut self, folder: &Path, key: Option<&str>) -> Result<(), Error> {
        let manifest = source::read_text(&folder.join("Cargo.toml"))?;
        let package =
            Package::parse(&manifest, folder).map_err(|why| refusal(folder, key, &why))?;
        let (features, allowed, uses) = Default::default();
        self.found.push(Found {
            folder: folder.into(),
            package: package.into(),
            features,
            allowed,
            uses,
        });
        Ok(())
    }

    /// Follows the dependencies that a package has with the features asked of it so far.
    fn follow(&mut self, index: usize) -> Result<(), Error> {
        let Found { package, features, .. } = &self.found[index];
        let package = package.clone();
        let implied: Vec<_> = features.iter().flat_map(|it| &package.features[it]).collect();
        for dependency in &package.dependencies {
            let key = dependency.key.as_str();
            // The extension is built with none of its own features, and is given all it lists.
            let mut is_used = index == 0 || !dependency.is_optional;
            let mut features = dependency.features.clone();
            for entry in &implied {
                match entry.split_once('/') {
                    Some((of, feature)) if of.trim_end_matches('?') == key => {
                        is_used |= of == key;
                        features.push(feature.into());
                    }
                    _ => is_used |= entry.strip_prefix("dep:") == Some(key),
                }
            }
            match &dependency.folder {
                _ if !is_used => {}
                Some(folder) if !allowed::STANDARD.contains(&key) => {
                    self.use_path_crate(index, dependency, folder, features)?;
                }
                _ => {
                    check_published(dependency, &features)
                        .map_err(|why| self.refusal(index, &why))?;
                    self.found[index].allowed.extend(allowed::is_optional(key).then(|| key.into()));
                }
            }
        }
        Ok(())
    }

    fn use_path_crate(
        &mut self,
        user: usize,
        dependency: &Dependency,
        folder: &Path,
        mut features: Vec<String>,
    ) -> Result<(), Error> {
        let key = &dependency.key;
        if !folder.join("Cargo.toml").exists() {
            let why = format!("the dependency `{key}` has no Cargo.toml in {}", folder.display());
            return Err(self.refusal(user, &why));
        }
        let folder = folder.canonicalize().doing("open", folder)?;
        let is_there = |it: &Found| it.folder.canonicalize().is_ok_and(|real| real == folder);
        let known = self.found.iter().position(is_there);
        let index = known.unwrap_or(self.found.len());
        if known.is_none() {
            plan::check_count(index).map_err(Error::InvalidSource)?;
            self.add(&folder, Some(key))?;
        }
        let package = self.found[index].package.clone();
        if let Some(twin) =
            self.found[..index].iter().skip(1).find(|it| it.package.library == package.library)
        {
            let why = format!("the crate in {} has the same name", twin.folder.display());
            return Err(self.refusal(index, &why));
        }
        let alias = match dependency.package {
            Some(_) => key.replace('-', "_"),
            None => package.library.clone(),
        };
        self.found[user].uses.insert(alias, index);

        features.extend(dependency.default_features.then(|| "default".into()));
        let is_changed = self.enable(index, features).map_err(|feature| {
            self.refusal(user, &format!("the crate `{key}` has no feature `{feature}`"))
        })?;
        if known.is_none() || is_changed { self.follow(index) } else { Ok(()) }
    }

    /// Turns on `wanted` and all that they imply, and says whether any was off. The error is a
    /// feature that does not exist.
    fn enable(&mut self, index: usize, mut wanted: Vec<String>) -> Result<bool, String> {
        let Found { package, features, .. } = &mut self.found[index];
        let count_before = features.len();
        while let Some(feature) = wanted.pop() {
            let implied = match package.features.get(&feature) {
                Some(implied) => implied,
                None if feature == "default" => continue,
                None => return Err(feature),
            };
            if features.insert(feature) {
                // `serde/std` also turns on this package's feature `serde`, if there is one.
                let own = implied.iter().filter_map(|entry| match entry.split_once('/') {
                    Some((of, _)) => package.features.contains_key(of).then_some(of),
                    None => (!entry.starts_with("dep:")).then_some(entry.as_str()),
                });
                wanted.extend(own.map(String::from));
            }
        }
        Ok(features.len() > count_before)
    }

    fn refusal(&self, index: usize, why: &str) -> Error {
        let Found { folder, package, .. } = &self.found[index];
        refusal(folder, (index > 0).then_some(&package.name), why)
    }
}

fn refusal(folder: &Path, path_crate: Option<&str>, why: &str) -> Error {
    let manifest = folder.join("Cargo.toml");
    let note = path_crate.map(|name| {
        format!(
            "\nnote: the crate `{name}` is compiled as part of the extension, by the same rules"
        )
    });
    Error::InvalidSource(format!("{}: {why}{}", manifest.display(), note.unwrap_or_default()))
}

/// Checks a dependency that is not the team's own, of which `features` are wanted.
fn check_published(dependency: &Dependency, features: &[String]) -> Result<(), String> {
    let key = &dependency.key;
    let package = dependency.package.as_ref().unwrap_or(key);
    if !allowed::contains(package) {
        return Err(format!(
            "the dependency `{package}` is not allowed: an extension can use only {API}, {}, and \
             your own crates by `path`; a crate for tests belongs under `[dev-dependencies]`",
            allowed::list()
        ));
    }
    if package != key {
        return Err(format!("the dependency `{package}` cannot be renamed to `{key}`"));
    }
    // Crates exist that name other versions and features of the standard ones, and they compile.
    if !allowed::is_optional(package) {
        return Ok(());
    }
    if dependency.is_foreign {
        return Err(format!(
            "the dependency `{package}` cannot come from git or another registry: the compiler has \
             only the published crate"
        ));
    }
    allowed::check(package, dependency.version.as_deref(), features)
}
