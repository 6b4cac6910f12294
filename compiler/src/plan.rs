//! The crates of a source, and what each is compiled with.
//!
//! A source that has path crates, or lists an optional crate, says so in a file of its own. The
//! server gets no Cargo.toml, and trusts this file no more than the others.
//!
//! ```text
//! crates.json                 the plan
//! crates/shared/src/lib.rs    the path crate `shared`
//! src/lib.rs                  the extension
//! ```

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use splinter_artifact::Source;

use crate::allowed;
use crate::package::ROOT;
use crate::source::{excerpt, is_name};

pub(crate) const FILE: &str = "crates.json";

/// The name of the extension's own crate. It is fixed so that an extension can share its name with
/// a dependency or a keyword.
pub(crate) const EXTENSION: &str = "extension";

pub(crate) const EDITION: &str = "2024";
const EDITIONS: [&str; 2] = ["2021", EDITION];

const PATH_CRATES_MAX: usize = 32;
const FEATURES_MAX: usize = 256;

/// Crates that every extension or its tests are linked with, beside the allowed ones.
pub(crate) const LINKED_NAMES: [&str; 6] =
    ["alloc", "core", "proc_macro", "splinter_api", "std", "test"];

/// More names that mean something to the compiler or to rustc.
const RESERVED_NAMES: [&str; 8] =
    ["_", "Self", "compiler_builtins", "crate", EXTENSION, "self", "shim", "super"];

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Plan {
    /// Each comes after those that it uses, and the extension is last.
    pub(crate) crates: Vec<Crate>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Crate {
    pub(crate) name: String,
    pub(crate) edition: String,
    pub(crate) features: BTreeSet<String>,
    /// The optional crates that it is given.
    pub(crate) allowed: BTreeSet<String>,
    /// The names of its path crates, by the names that its code uses.
    pub(crate) uses: BTreeMap<String, String>,
}

impl Plan {
    /// The plan for an extension that has no path crates.
    pub(crate) fn alone(allowed: BTreeSet<String>) -> Self {
        let (name, edition) = (EXTENSION.into(), EDITION.into());
        let (features, uses) = Default::default();
        Self { crates: vec![Crate { name, edition, features, allowed, uses }] }
    }

    /// The plan that `source` has, if it has one, or what is wrong with it.
    pub(crate) fn of(source: &Source) -> Result<Option<Self>, String> {
        let Some(text) = source.files.get(FILE) else { return Ok(None) };
        let plan: Self = serde_json::from_str(text)
            .map_err(|error| format!("{FILE} cannot be read: {}", excerpt(&error.to_string())))?;
        let Some((_, path_crates)) = plan.crates.split_last().filter(|it| it.0.is_extension())
        else {
            return Err(format!("{FILE} does not end with the extension"));
        };
        check_count(path_crates.len())?;
        path_crates.iter().try_for_each(|it| check_name(&it.name))?;
        for (index, it) in plan.crates.iter().enumerate() {
            let fault = |why| format!("the crate `{}` {why}", it.name);
            it.uses.keys().try_for_each(|alias| check_name(alias))?;
            it.check(&plan.crates[..index]).map_err(fault)?;
            if !it.is_extension() && !source.files.contains_key(&it.root()) {
                return Err(fault(format!("has no {ROOT}")));
            }
        }
        Ok(Some(plan))
    }

    /// The text of its file, unless it says nothing. Such a source is as earlier releases read it.
    pub(crate) fn text(&self) -> Option<String> {
        let is_plain = *self == Self::alone(BTreeSet::new());
        (!is_plain).then(|| serde_json::to_string(self).expect("a plan is plain data"))
    }
}

impl Crate {
    pub(crate) fn is_extension(&self) -> bool {
        self.name == EXTENSION
    }

    /// The folder of its files within the source.
    pub(crate) fn folder(&self) -> String {
        if self.is_extension() { "src".into() } else { folder_of(&self.name) }
    }

    pub(crate) fn root(&self) -> String {
        self.folder() + "/lib.rs"
    }

    /// The `cfg` of each feature.
    pub(crate) fn cfg(&self) -> impl Iterator<Item = String> {
        self.features.iter().map(|feature| format!("feature=\"{feature}\""))
    }

    fn check(&self, earlier: &[Self]) -> Result<(), String> {
        let is_earlier = |name: &String| earlier.iter().any(|it| it.name == *name);
        let is_feature =
            |name: &String| is_name(&format!("_{}", name.replace(['-', '+', '.'], "_")));
        if is_earlier(&self.name) {
            Err("is listed twice".into())
        } else if !EDITIONS.contains(&&*self.edition) {
            let (edition, known) = (excerpt(&self.edition), EDITIONS.join(" or "));
            Err(format!("has the edition {edition:?}: set `edition` in its Cargo.toml to {known}"))
        } else if self.features.len() > FEATURES_MAX {
            Err(format!("is over the limit of {FEATURES_MAX} features"))
        } else if let Some(name) = self.features.iter().find(|name| !is_feature(name)) {
            Err(format!("has the feature {:?}, which is not a short ASCII name", excerpt(name)))
        } else if let Some(name) = self.allowed.iter().find(|name| !allowed::is_optional(name)) {
            Err(format!("asks for {:?}, which this compiler does not have", excerpt(name)))
        } else if let Some(name) = self.uses.values().find(|name| !is_earlier(name)) {
            Err(format!("uses {:?}, which is not listed before it", excerpt(name)))
        } else {
            check_count(self.uses.len()).map_err(|_| "has too many dependencies".into())
        }
    }
}

/// The folder of a path crate's files within the source.
pub(crate) fn folder_of(name: &str) -> String {
    format!("crates/{name}/src")
}

pub(crate) fn check_count(path_crates: usize) -> Result<(), String> {
    if path_crates > PATH_CRATES_MAX {
        return Err(format!("the extension is over the limit of {PATH_CRATES_MAX} path crates"));
    }
    Ok(())
}

/// Derives write unsafe code that relies on what some of these names mean.
fn check_name(name: &str) -> Result<(), String> {
    let problem = if !is_name(name) {
        "use 1 to 64 ASCII letters, digits and underscores"
    } else if allowed::contains(name)
        || LINKED_NAMES.contains(&name)
        || RESERVED_NAMES.contains(&name)
    {
        "the compiler has a use for that name, so choose another"
    } else {
        return Ok(());
    };
    Err(format!("{:?} cannot name a path crate: {problem}", excerpt(name)))
}
