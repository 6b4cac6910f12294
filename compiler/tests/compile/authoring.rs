//! A new crate, and the packages that cannot be extensions.

use std::fs;
use std::path::Path;
use std::process::Command;

use splinter_build::{Error, new_crate, read_source};

use crate::{assert_mentions, compile};

/// Runs cargo in `folder`, and returns all that it prints.
fn cargo(folder: &Path, arguments: &[&str]) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(folder).args(arguments).arg("--offline");
    let output = cargo.env("CARGO_TARGET_DIR", folder.join("target")).output().unwrap();
    let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{printed}");
    printed
}

#[test]
fn a_new_crate_is_named_after_its_folder_and_compiles() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("new/page-views");
    new_crate(&folder).unwrap();
    let artifact = compile(&read_source(&folder).unwrap());
    assert_eq!(artifact.manifest().name, "page_views");
    assert_eq!(artifact.manifest().functions[0].to_string(), "add(name: &str, amount: i64) -> i64");
    let manifest = fs::read_to_string(folder.join("Cargo.toml")).unwrap();
    assert_mentions(
        &manifest,
        &["\nserde = ", "\n# blowfish = ", "\n# bytemuck = ", "\n# libm = "],
    );
}

#[test]
#[ignore = "builds serde from nothing"]
fn a_new_crate_passes_its_own_test_without_warnings() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("counter");
    new_crate(&folder).unwrap();
    let printed = cargo(&folder, &["test"]);
    assert!(printed.contains("1 passed") && !printed.contains("warning"), "{printed}");
}

#[test]
fn new_crates_resolve_within_a_workspace_whether_or_not_it_lists_them() {
    let root = tempfile::tempdir().unwrap();
    let workspace = "[workspace]\nresolver = '3'\nmembers = ['crates/*']";
    fs::write(root.path().join("Cargo.toml"), workspace).unwrap();
    for (path, name) in [("crates/one", "one"), ("crates/two", "two"), ("apart", "apart")] {
        new_crate(root.path().join(path)).unwrap();
        assert_mentions(&cargo(&root.path().join(path), &["tree"]), &[name, "splinter-api-macros"]);
    }
    assert_mentions(&cargo(root.path(), &["tree"]), &["one v0.1.0", "two v0.1.0"]);
}

#[test]
fn a_new_crate_needs_a_good_name_and_an_empty_folder() {
    let parent = tempfile::tempdir().unwrap();
    for name in ["1st", "a.b", "a b", "-a", "serde", "splinter-api", "test"] {
        let error = new_crate(parent.path().join(name)).unwrap_err();
        assert_mentions(&error.to_string(), &[name, "cannot name an extension"]);
        assert!(!parent.path().join(name).exists());
    }
    let folder = parent.path().join("counter");
    fs::create_dir(&folder).unwrap();
    new_crate(&folder).unwrap();
    fs::write(folder.join("src/lib.rs"), "mine").unwrap();
    assert_mentions(&new_crate(&folder).unwrap_err().to_string(), &["counter is not empty"]);
    assert_eq!(fs::read_to_string(folder.join("src/lib.rs")).unwrap(), "mine");
}

/// Why a package is refused that has `more` in its manifest, and these files.
pub(crate) fn refusal(more: &str, files: &[&str]) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("src")).unwrap();
    fs::write(folder.path().join("Cargo.toml"), format!("[package]\nname = 'a'\n{more}")).unwrap();
    for file in files.iter().chain(&["src/lib.rs"]) {
        fs::write(folder.path().join(file), "").unwrap();
    }
    read_source(folder.path()).err().map(|error| match error {
        Error::InvalidSource(message) => message,
        other => panic!("{other}"),
    })
}

#[test]
fn build_scripts_macros_and_unlisted_dependencies_are_refused() {
    assert_mentions(&refusal("", &["build.rs"]).unwrap(), &["build script (build.rs)"]);
    let cases = [
        ("build = 'generate.rs'", "build script"),
        ("[build-dependencies]\ncc = '1'", "dependency `cc`"),
        ("[lib]\nproc-macro = true", "proc-macro"),
        ("[lib]\ncrate-type = ['proc-macro']", "proc-macro"),
        ("[lib]\npath = 'other.rs'", "root must be src/lib.rs"),
        ("[dependencies]\ntokio = '1'", "`tokio` is not allowed"),
        ("[dependencies]\nserde = { package = 'tokio' }", "`tokio` is not allowed"),
        ("[dependencies]\nmath = { package = 'libm' }", "cannot be renamed"),
        ("[target.'cfg(unix)'.dependencies]\nlibc = '1'", "`libc` is not allowed"),
    ];
    for (more, message) in cases {
        assert_mentions(&refusal(more, &[]).unwrap(), &["Cargo.toml", message]);
    }
    assert_eq!(refusal("[dependencies]\nlibm = '0.2'\n[dev-dependencies]\nrand = '1'", &[]), None);
}
