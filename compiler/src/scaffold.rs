//! A new extension crate, made from `template/` and the API's source, and its copy of that source.
//!
//! The copies of the API are packages named after the extension, since one workspace cannot hold
//! two packages of the same name.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use crate::archive::{self, API_ARCHIVE};
use crate::error::IoContext;
use crate::package::ROOT;
use crate::plan::LINKED_NAMES;
use crate::{Error, allowed, source};

pub(crate) const MANIFEST: &str = include_str!("../template/extension.toml");

const FILES: [(&str, &str); 3] = [
    ("Cargo.toml", MANIFEST),
    (".gitignore", "/target\n"),
    (ROOT, include_str!("../template/lib.rs")),
];

/// The folder and the manifest of each crate in the copy of the API. The extension depends on the first.
const API_CRATES: [(&str, &str); 2] = [
    ("api/splinter-api", include_str!("../template/api.toml")),
    ("api/splinter-api-macros", include_str!("../template/macros.toml")),
];

const OWN_WORKSPACE: &str = "
# The crate stands alone wherever it lies. To make it a member of a workspace, remove this table.
[workspace]
";

/// Makes an extension crate in `folder`, which must be empty or missing, and names it after that.
///
/// The crate has an example function, a test of it, and a copy of `splinter-api`, so `cargo test`
/// and editors work with no checkout of Splinter.
pub fn new_crate(folder: impl AsRef<Path>) -> Result<(), Error> {
    let folder = folder.as_ref();
    let name = source::folder_name(folder)?;
    check_name(&name)?;
    match fs::read_dir(folder).map(|mut entries| entries.next()) {
        Ok(None) => {}
        Ok(Some(_)) => {
            return Err(Error::InvalidSource(format!(
                "{} is not empty: choose a new folder for the extension",
                folder.display()
            )));
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error).doing("make a crate in", folder),
    }
    let sources = folder.join("src");
    fs::create_dir_all(&sources).doing("create", &sources)?;
    copy_api(folder, &name)?;
    let real = folder.canonicalize().doing("open", folder)?;
    let workspace = if is_workspace_member(&real) { "" } else { OWN_WORKSPACE };
    for (path, template) in FILES {
        let text = template
            .replace("{name}", &name)
            .replace("{allowed}\n", &(allowed_dependencies() + workspace));
        let path = folder.join(path);
        fs::write(&path, text).doing("write", &path)?;
    }
    Ok(())
}

/// Replaces the copy of `splinter-api` in a crate that [`new_crate`] made with this release's. It
/// changes nothing else.
pub fn refresh_api(folder: impl AsRef<Path>) -> Result<(), Error> {
    let folder = folder.as_ref();
    let path = folder.join("Cargo.toml");
    let invalid = |why: &str| Error::InvalidSource(format!("{}: {why}", path.display()));
    let manifest =
        toml::from_str(&source::read_text(&path)?).map_err(|error| invalid(&error.to_string()))?;
    let name = name_of_copy(&manifest).ok_or_else(|| {
        invalid("it does not depend on a copy of the API that `splinter ext new` made")
    })?;
    if folder.join("api").is_symlink() {
        return Err(invalid("`api` is a link, so other crates may share that copy"));
    }
    replace_api(folder, name)
}

pub(crate) fn replace_api(folder: &Path, name: &str) -> Result<(), Error> {
    API_CRATES.iter().try_for_each(|(old, _)| source::remove(&folder.join(old)))?;
    copy_api(folder, name)
}

/// What the extension was called when its copy of the API was first made.
fn name_of_copy(manifest: &toml::Table) -> Option<&str> {
    let api = manifest.get("dependencies")?.get("splinter-api")?;
    let name = api.get("package")?.as_str()?.strip_suffix("-splinter-api")?;
    check_name(name).ok()?;
    (api.get("path")?.as_str()? == API_CRATES[0].0).then_some(name)
}

fn copy_api(folder: &Path, name: &str) -> Result<(), Error> {
    archive::unpack(API_ARCHIVE, &folder.join("api"))?;
    for (path, template) in API_CRATES {
        let text = template.replace("{name}", name).replace("{version}", env!("CARGO_PKG_VERSION"));
        let path = folder.join(path).join("Cargo.toml");
        fs::write(&path, text).doing("write", &path)?;
    }
    Ok(())
}

fn check_name(name: &str) -> Result<(), Error> {
    let extension = name.replace('-', "_");
    let problem = if !source::is_name(&extension) || name.starts_with('-') {
        "use 1 to 64 ASCII letters, digits, `_` and `-`, and do not begin with a digit or `-`"
    } else if LINKED_NAMES.contains(&&*extension) || allowed::STANDARD.contains(&&*extension) {
        "a crate that it uses has that name, so choose another"
    } else {
        return Ok(());
    };
    Err(Error::InvalidSource(format!("the folder {name:?} cannot name an extension: {problem}")))
}

/// The toolkit's own lines for the allowed crates, all but serde's as comments.
fn allowed_dependencies() -> String {
    let line =
        |(name, line)| if name == "serde" { format!("{line}\n") } else { format!("# {line}\n") };
    allowed::dependency_lines().map(line).collect()
}

/// Whether a workspace above already lists `folder`. Cargo refuses a member that is a workspace
/// itself, and equally a crate below a workspace that is neither.
fn is_workspace_member(folder: &Path) -> bool {
    let listed_in = |root: &Path| {
        let manifest: toml::Table =
            fs::read_to_string(root.join("Cargo.toml")).ok()?.parse().ok()?;
        let workspace = manifest.get("workspace")?;
        let within = folder.strip_prefix(root).ok()?;
        let list = |key| {
            let paths = workspace.get(key).and_then(toml::Value::as_array).into_iter().flatten();
            paths.filter_map(|path| Some(Path::new(path.as_str()?.trim_start_matches("./"))))
        };
        let excluded = list("exclude").any(|path| within.starts_with(path));
        Some(!excluded && list("members").any(|pattern| matches(pattern, within)))
    };
    folder.ancestors().skip(1).find_map(listed_in).unwrap_or(false)
}

/// Matches a path against a pattern with at most one `*` in each part.
fn matches(pattern: &Path, path: &Path) -> bool {
    pattern.iter().count() == path.iter().count()
        && pattern.iter().zip(path).all(|(pattern, part)| {
            let (pattern, part) = (pattern.to_string_lossy(), part.to_string_lossy());
            match pattern.split_once('*') {
                Some((start, end)) => part.strip_prefix(start).is_some_and(|it| it.ends_with(end)),
                None => pattern == part,
            }
        })
}
