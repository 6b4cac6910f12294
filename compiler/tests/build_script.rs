//! `embed` as cargo runs it: in a process of its own, among the variables of a build script.

use std::path::Path;
use std::process::{Command, Output};
use std::{env, fs};

use splinter_build::{Artifact, Compiler, embed, read_source};

const SAMPLE: &str = "#![no_std]\npub async fn one(_: &splinter_api::Db) -> u8 { 1 }\n";

/// Makes a copy of this program act as a build script for the extension that it names.
const EMBED: &str = "SPLINTER_TEST_EMBED";

/// Runs the test `name` again as the build script of `folder/sample.rs`. In that copy, this is
/// the whole script, and does not return.
fn build_script(name: &str, folder: &Path, text: &str, variables: &[(&str, &str)]) -> Output {
    if let Some(path) = env::var_os(EMBED) {
        embed(path);
        fs::remove_dir(folder).unwrap();
        std::process::exit(0);
    }
    let path = folder.join("sample.rs");
    fs::write(&path, text).unwrap();
    let mut script = Command::new(env::current_exe().unwrap());
    script.args([name, "--exact", "--nocapture"]).env(EMBED, path).env("OUT_DIR", folder);
    script.envs(variables.iter().copied()).output().unwrap()
}

#[test]
fn cargos_variables_do_not_change_the_artifact() {
    let folder = tempfile::tempdir().unwrap();
    let variables = [
        ("RUSTC_WRAPPER", "false"),
        ("RUSTC_WORKSPACE_WRAPPER", "false"),
        ("CARGO_ENCODED_RUSTFLAGS", "-Copt-level=0"),
        ("CARGO_MAKEFLAGS", "-j --jobserver-fds=98,99 --jobserver-auth=98,99"),
    ];
    let name = "cargos_variables_do_not_change_the_artifact";
    let output = build_script(name, folder.path(), SAMPLE, &variables);
    assert!(output.status.success(), "{output:?}");
    let path = folder.path().join("sample.rs");
    let watched = format!("cargo::rerun-if-changed={}\n", path.display());
    assert!(String::from_utf8_lossy(&output.stdout).contains(&watched), "{output:?}");
    let embedded = Artifact::parse(fs::read(folder.path().join("sample.splinter")).unwrap());
    let direct = Compiler::new().compile(&read_source(path).unwrap());
    assert_eq!(embedded.unwrap().hash(), direct.unwrap().hash());
}

/// What a build script that must fail prints.
fn failure(name: &str, text: &str, variables: &[(&str, &str)]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let output = build_script(name, folder.path(), text, variables);
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_mistake_fails_the_build_with_its_place() {
    let text = SAMPLE.replace("{ 1 }", "{ two }");
    let stderr = failure("a_mistake_fails_the_build_with_its_place", &text, &[]);
    assert!(stderr.contains("sample.rs: the extension `sample` does not compile"), "{stderr}");
    assert!(stderr.contains("--> src/lib.rs:2:"), "{stderr}");
}

#[test]
fn a_missing_rustc_is_named() {
    let stderr = failure("a_missing_rustc_is_named", SAMPLE, &[("RUSTC", "rustc"), ("PATH", "")]);
    assert!(stderr.contains("cannot run `rustc`") && stderr.contains("on the PATH"), "{stderr}");
}
