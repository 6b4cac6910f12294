//! Running the author's own cargo and rustc for WebAssembly, with the author's settings.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde::Deserialize;
use splinter_artifact::MODULE_TARGET;

use crate::diagnostics::Diagnostics;
use crate::{Error, plan, source};

/// Overflows are checked as they are in native code. LTO needs every crate's bitcode.
const PROFILE: [&str; 2] =
    ["--config=profile.release.overflow-checks=true", "--config=profile.release.lto=true"];

/// The toolchain that a package's folder chooses.
pub(super) struct Cargo<'a> {
    folder: &'a Path,
    has_own_target_dir: bool,
}

/// A package that has been built.
pub(super) struct Built {
    /// Those with which rustc finds it, the API and all that they need.
    pub(super) options: Vec<String>,
    pub(super) features: BTreeSet<String>,
}

/// What matters of cargo's JSON messages.
#[derive(Deserialize)]
#[serde(tag = "reason", rename_all = "kebab-case")]
enum Event {
    CompilerArtifact {
        manifest_path: PathBuf,
        target: Target,
        filenames: Vec<PathBuf>,
        features: BTreeSet<String>,
    },
    CompilerMessage {
        message: serde_json::Value,
    },
    BuildScriptExecuted {
        linked_paths: Vec<String>,
    },
}

#[derive(Deserialize)]
struct Target {
    name: String,
    src_path: PathBuf,
}

pub(super) fn output_of(command: &mut Command) -> Result<Output, Error> {
    command
        .output()
        .map_err(|cause| Error::MissingTool { program: command.get_program().into(), cause })
}

impl<'a> Cargo<'a> {
    /// The folder's path has no links in it.
    pub(super) fn new(folder: &'a Path) -> Result<Self, Error> {
        let cargo = Self { folder, has_own_target_dir: false };
        let has_target = Path::new(cargo.ask("--print=target-libdir")?.trim_end()).exists();
        has_target.then_some(cargo).ok_or(Error::NoModuleTarget)
    }

    /// Builds inside the folder whatever the settings say, so that no other build can replace what this one links.
    pub(super) fn with_own_target_dir(self) -> Self {
        Self { has_own_target_dir: true, ..self }
    }

    pub(super) fn rustc(&self) -> Command {
        let mut command = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
        command.current_dir(self.folder).args(["--target", MODULE_TARGET]);
        command
    }

    fn ask(&self, option: &str) -> Result<String, Error> {
        let Output { status, stdout, stderr } = output_of(self.rustc().arg(option))?;
        let text = String::from_utf8_lossy(if status.success() { &stdout } else { &stderr }).into();
        if status.success() { Ok(text) } else { Err(Error::Toolchain(text)) }
    }

    /// What holds in a release build, as `name` or `name="value"`.
    pub(super) fn cfg(&self) -> Result<BTreeSet<String>, Error> {
        Ok(self
            .ask("--print=cfg")?
            .lines()
            .filter(|it| *it != "debug_assertions")
            .map(String::from)
            .collect())
    }

    pub(super) fn release(&self) -> Result<String, Error> {
        Ok(self.ask("--version")?.split(' ').nth(1).unwrap_or_default().into())
    }

    /// The name that the package gives its extension.
    pub(super) fn package_name(&self) -> Result<String, Error> {
        let path = self.folder.join("Cargo.toml");
        let invalid = |why: &str| Error::InvalidSource(format!("{}: {why}", path.display()));
        let manifest: toml::Table =
            toml::from_str(&source::read_text(&path)?).map_err(|it| invalid(&it.to_string()))?;
        let name = manifest.get("package").and_then(|package| package.get("name")?.as_str());
        Ok(name.ok_or_else(|| invalid("it has no `name` under `[package]`"))?.replace('-', "_"))
    }

    pub(super) fn build(&self, name: &str) -> Result<Built, Error> {
        let mut cargo = Command::new("cargo");
        cargo.current_dir(self.folder).args([
            "build",
            "--quiet",
            "--lib",
            "--release",
            "--message-format=json",
        ]);
        cargo.args(self.has_own_target_dir.then_some("--target-dir=target"));
        let output = output_of(cargo.args(["--target", MODULE_TARGET]).args(PROFILE))?;
        let (mut options, mut said, mut own, mut api) =
            (BTreeSet::new(), String::new(), None, None);
        for line in output.stdout.split(|&byte| byte == b'\n') {
            match serde_json::from_slice(line) {
                Ok(Event::CompilerArtifact { manifest_path, target, filenames, features }) => {
                    let folders = filenames.iter().filter_map(|file| file.parent());
                    options.extend(folders.map(|it| format!("-Ldependency={}", it.display())));
                    let is_rlib = |file: &PathBuf| file.extension().is_some_and(|it| it == "rlib");
                    let Some(rlib) = filenames.into_iter().find(is_rlib) else { continue };
                    if manifest_path
                        .parent()
                        .and_then(|it| it.canonicalize().ok())
                        .is_some_and(|it| it == self.folder)
                    {
                        own = Some((rlib, features));
                    } else if target.name == "splinter_api" {
                        api = Some((rlib, target.src_path));
                    }
                }
                Ok(Event::CompilerMessage { message }) => said += &format!("{message}\n"),
                Ok(Event::BuildScriptExecuted { linked_paths }) => {
                    options.extend(linked_paths.iter().map(|it| format!("-L{it}")));
                }
                Err(_) => {}
            }
        }
        if !output.status.success() {
            let errors = Diagnostics::parse(&said);
            let diagnostics = if errors.is_empty() {
                String::from_utf8_lossy(&output.stderr).into()
            } else {
                errors.render_plainly()
            };
            return Err(Error::Rejected { name: name.into(), diagnostics });
        }
        let invalid = |why| Error::InvalidSource(format!("{name} {why}"));
        let (own, features) = own
            .ok_or_else(|| invalid("must be a plain library: remove `crate-type` under `[lib]`"))?;
        let (api, root) = api.ok_or_else(|| invalid("must depend on `splinter-api`"))?;
        if !root.with_file_name("module_abi.rs").exists() {
            return Err(invalid(
                "has a copy of the API that cannot build WebAssembly; run `splinter ext refresh`",
            ));
        }
        let using = |(name, rlib): (&str, PathBuf)| format!("--extern={name}={}", rlib.display());
        let options =
            options.into_iter().chain([(plan::EXTENSION, own), ("splinter_api", api)].map(using));
        Ok(Built { options: options.collect(), features })
    }
}
