//! The runs that have been made, a file each, so that a command can go on where another stopped.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use splinter_console::Usage;
use splinter_console::text::printable;

use crate::effort::Setting;
use crate::job::Job;

const SCHEMA: u32 = 1;
const FOLDER: &str = "runs";
const SETTING: &str = "setting.json";
/// A file has this name until it is whole. The lock allows one writer, so one name will do.
const UNFINISHED: &str = "unfinished.tmp";

pub(crate) struct Store {
    folder: PathBuf,
    /// Tells this executable from others of the same version.
    build: String,
    _lock: File,
}

/// One run's file.
#[derive(Deserialize)]
pub(crate) struct Saved<T> {
    pub(crate) build: String,
    pub(crate) run: T,
}

impl Store {
    /// Takes the store in `out` for this command alone, unless its runs are of another setting.
    pub(crate) fn open(out: &Path, setting: &Setting) -> Result<Self> {
        let folder = out.join(FOLDER);
        let unusable = |cause| Usage(format!("cannot write to {}: {cause}", folder.display()));
        let lock =
            fs::create_dir_all(&folder).and_then(|()| File::open(&folder)).map_err(unusable)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::Error(cause) => unusable(cause),
            TryLockError::WouldBlock => {
                Usage(format!("another command is making figures in {}", out.display()))
            }
        })?;
        let build = splinter_server::build().context("cannot read this executable")?.into();
        let store = Self { folder: folder.clone(), build, _lock: lock };
        let mut ours = json!(setting);
        ours["schema"] = SCHEMA.into();
        if let Some(fault) = store.conflict_with(&ours).map_err(unusable)? {
            let folder = folder.display();
            bail!(Usage(format!("{folder} {fault}; name another --out, or remove that folder")));
        }
        store.write(&folder.join(SETTING), &ours).map_err(unusable)?;
        Ok(store)
    }

    /// Why the folder cannot take runs of this setting.
    fn conflict_with(&self, ours: &Value) -> io::Result<Option<String>> {
        match fs::read(self.folder.join(SETTING)) {
            Ok(bytes) => Ok(match serde_json::from_slice::<Value>(&bytes) {
                Ok(theirs) => difference("", &theirs, ours).map(|it| format!("holds runs {it}")),
                Err(_) => Some(format!("has a damaged {SETTING}")),
            }),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let mut entries = fs::read_dir(&self.folder)?.flatten();
                let has_others = entries.any(|entry| entry.file_name() != UNFINISHED);
                Ok(has_others.then(|| format!("holds other files, and no {SETTING}")))
            }
            Err(error) => Err(error),
        }
    }

    pub(crate) fn build(&self) -> &str {
        &self.build
    }

    /// A run, unless it has not been made or its file is damaged.
    pub(crate) fn load<T: DeserializeOwned>(&self, job: &Job, repeat: u32) -> Option<Saved<T>> {
        serde_json::from_slice(&fs::read(self.path_of(job, repeat)).ok()?).ok()
    }

    pub(crate) fn save(&self, job: &Job, repeat: u32, run: &impl Serialize) -> Result<()> {
        let (path, build) = (self.path_of(job, repeat), &self.build);
        let document =
            json!({"schema": SCHEMA, "build": build, "job": job, "repeat": repeat, "run": run});
        self.write(&path, &document).with_context(|| format!("cannot write to {}", path.display()))
    }

    fn path_of(&self, job: &Job, repeat: u32) -> PathBuf {
        let name = short(blake3::hash(job.key().as_bytes()));
        self.folder.join(format!("{name}-{repeat}.json"))
    }

    fn write(&self, path: &Path, document: &Value) -> io::Result<()> {
        let unfinished = self.folder.join(UNFINISHED);
        fs::write(&unfinished, format!("{document}\n"))?;
        fs::rename(unfinished, path)
    }
}

fn short(hash: blake3::Hash) -> String {
    hash.to_hex()[..16].into()
}

/// The first field in which two settings differ, in words.
fn difference(name: &str, theirs: &Value, ours: &Value) -> Option<String> {
    match ours.as_object() {
        Some(fields) => {
            fields.iter().find_map(|(name, ours)| difference(name, &theirs[name], ours))
        }
        None if theirs == ours => None,
        None => Some(format!("whose `{name}` is {}, not {ours}", printable(&theirs.to_string()))),
    }
}
