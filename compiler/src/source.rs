//! An extension's files: reading them from disk, checking them, and laying them out for rustc.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{MAIN_SEPARATOR, Path};

use splinter_artifact::Source;
use walkdir::{DirEntry, WalkDir};

use crate::Error;
use crate::dependencies::Packages;
use crate::error::IoContext;
use crate::package::ROOT;
use crate::plan::{self, Plan};

const SOURCE_BYTES_MAX: usize = 4 << 20;
const FILES_MAX: usize = 1024;
const NAME_BYTES_MAX: usize = 64;
pub(crate) const PATH_BYTES_MAX: usize = 255;

/// Reads an extension from disk.
///
/// | `path` | name | files |
/// | --- | --- | --- |
/// | a folder with `Cargo.toml` | the package's | the `.rs` files under `src/`, and those of its path crates |
/// | a folder with `lib.rs` | the folder's | the `.rs` files under it |
/// | a `.rs` file | the file's | that file, as `src/lib.rs` |
///
/// A `-` in the name becomes `_`. Byte order marks are dropped and line ends become LF, so that
/// every checkout gives the same artifact. The files may hold 4 MiB together.
///
/// A package is refused if it has a build script, is a proc-macro, or depends on a crate that
/// extensions cannot use, and so are its path crates. Dev-dependencies are free.
pub fn read_source(path: impl AsRef<Path>) -> Result<Source, Error> {
    let path = path.as_ref();
    let mut files = BTreeMap::new();
    let name = if !fs::metadata(path).doing("read", path)?.is_dir() {
        if !is_rust(path) {
            return Err(not_an_extension(path));
        }
        files.insert(ROOT.into(), read_text(path)?);
        stem(path)
    } else if path.join("Cargo.toml").exists() {
        let packages = Packages::read(path)?;
        files.extend(packages.plan()?.text().map(|text| (plan::FILE.into(), text)));
        read_folder(&path.join("src"), "src", &mut files)?;
        for (name, folder) in packages.path_crates() {
            read_folder(&folder.join("src"), &plan::folder_of(name), &mut files)?;
        }
        packages.name().into()
    } else if path.join("lib.rs").exists() {
        read_folder(path, "src", &mut files)?;
        folder_name(path)?
    } else {
        return Err(not_an_extension(path));
    };
    let source = Source { name: name.replace('-', "_"), files };
    validate(&source)?;
    Ok(source)
}

fn not_an_extension(path: &Path) -> Error {
    Error::InvalidSource(format!(
        "{} is not an extension: expected a `.rs` file, or a folder with Cargo.toml or lib.rs",
        path.display()
    ))
}

fn too_large() -> Error {
    let limit_mib = SOURCE_BYTES_MAX >> 20;
    Error::InvalidSource(format!("the extension's source is over the limit of {limit_mib} MiB"))
}

fn is_rust(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "rs")
}

pub(crate) fn stem(file: &Path) -> String {
    file.file_stem().unwrap_or_default().to_string_lossy().into()
}

pub(crate) fn folder_name(folder: &Path) -> Result<String, Error> {
    if let Some(name) = folder.file_name() {
        return Ok(name.to_string_lossy().into());
    }
    // `.` and `..` have no name of their own.
    let real = folder.canonicalize().doing("read", folder)?;
    Ok(real.file_name().unwrap_or_default().to_string_lossy().into())
}

/// Adds the Rust files below `folder` to `files`, in their folder `into`.
pub(crate) fn read_folder(
    folder: &Path,
    into: &str,
    files: &mut BTreeMap<String, String>,
) -> Result<(), Error> {
    // Editors keep locks and backups in hidden files, some of them dangling links.
    let visible = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut total_bytes: usize = files.values().map(String::len).sum();
    for entry in WalkDir::new(folder).into_iter().filter_entry(visible) {
        let entry = entry.doing("read", folder)?;
        if entry.file_type().is_dir() || !is_rust(entry.path()) {
            continue;
        }
        let text = read_text(entry.path())?;
        total_bytes += text.len();
        if total_bytes > SOURCE_BYTES_MAX {
            return Err(too_large());
        }
        let within = entry.path().strip_prefix(folder).expect("a walk stays below its start");
        let within = within.to_string_lossy().replace(MAIN_SEPARATOR, "/");
        files.insert(format!("{into}/{within}"), text);
    }
    Ok(())
}

pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    let file = File::open(path).doing("read", path)?;
    file.take(SOURCE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes).doing("read", path)?;
    if bytes.len() > SOURCE_BYTES_MAX {
        return Err(too_large());
    }
    let text = str::from_utf8(&bytes).map_err(|error| {
        Error::InvalidSource(format!("{} is not UTF-8 text: {error}", path.display()))
    })?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// Checks all that can be checked without reading the code, and returns the source's plan if it has
/// one. A source may come from anyone.
pub(crate) fn validate(source: &Source) -> Result<Option<Plan>, Error> {
    let invalid = |message| Err(Error::InvalidSource(message));
    if !is_name(&source.name) {
        return invalid(format!(
            "{:?} cannot name an extension: use 1 to {NAME_BYTES_MAX} ASCII letters, digits and \
             underscores, and do not begin with a digit",
            excerpt(&source.name)
        ));
    }
    if source.files.len() > FILES_MAX {
        return invalid(format!("the extension has more than the limit of {FILES_MAX} files"));
    }
    if source.files.values().map(String::len).sum::<usize>() > SOURCE_BYTES_MAX {
        return Err(too_large());
    }
    let plan = Plan::of(source).map_err(Error::InvalidSource)?;
    let crates = plan.iter().flat_map(|plan| &plan.crates);
    let folders: Vec<_> = crates.map(plan::Crate::folder).chain(["src".into()]).collect();
    let is_known = |path: &str| path == plan::FILE || folders.iter().any(|it| is_path(path, it));
    if let Some(path) = source.files.keys().find(|path| !is_known(path)) {
        return invalid(format!(
            "{:?} cannot be a file of an extension: expected a plain path like `src/a/b.rs`, of \
             at most {PATH_BYTES_MAX} bytes",
            excerpt(path)
        ));
    }
    if !source.files.contains_key(ROOT) {
        return invalid(format!("the extension `{}` has no {ROOT}", source.name));
    }
    Ok(plan)
}

pub(crate) fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(PATH_BYTES_MAX)]
}

pub(crate) fn is_name(name: &str) -> bool {
    name.len() <= NAME_BYTES_MAX
        && name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

fn is_path(path: &str, folder: &str) -> bool {
    // A folder that ends in `.rs` could collide with a file.
    let plain = |part: &str| !(part.is_empty() || part.starts_with('.') || part.ends_with(".rs"));
    let within =
        path.strip_prefix(folder).and_then(|rest| rest.strip_prefix('/')?.strip_suffix(".rs"));
    path.len() <= PATH_BYTES_MAX
        && !path.contains(|letter: char| letter.is_control() || letter == '\\')
        && within.is_some_and(|within| within.split('/').all(plain))
}

/// Writes the files of a validated source below `folder`.
pub(crate) fn write(source: &Source, folder: &Path) -> Result<(), Error> {
    for (path, text) in &source.files {
        let path = folder.join(path);
        let parent = path.parent().expect("every file is below the folder");
        fs::create_dir_all(parent).doing("create", parent)?;
        fs::write(&path, text).doing("write", &path)?;
    }
    Ok(())
}

/// Removes a folder, if there is one.
pub(crate) fn remove(folder: &Path) -> Result<(), Error> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.doing("remove", folder),
    }
}
