//! Compiling with bubblewrap, and without it.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use splinter_build::{Compiler, Error};

use crate::{SPLICE, assert_mentions, compile, source};

const FUNCTION: &str = "pub async fn f(_: &Db) {}";

/// Tells a copy of this program the hash that the compiler must arrive at.
const HASH: &str = "SPLINTER_TEST_HASH";

/// Runs the test `name` again, on a PATH whose `bwrap` is `script` or else is missing.
fn assert_only_own_code_builds(name: &str, script: Option<&str>, reason: &str) {
    let sample = source(FUNCTION, &[]);
    let hash = compile(&sample).hash().to_string();
    if let Ok(expected) = env::var(HASH) {
        assert_eq!(hash, expected);
        let error = Compiler::new().untrusted().compile(&sample).unwrap_err();
        assert!(matches!(error, Error::NoBubblewrap { .. }), "{error}");
        return assert_mentions(
            &error.to_string(),
            &[reason, "install bubblewrap", "bwrap-userns-restrict"],
        );
    }
    let programs = tempfile::tempdir().unwrap();
    for name in ["rustc", "cc", "ld"] {
        let path = env::var_os("PATH").unwrap();
        let found = env::split_paths(&path).map(|it| it.join(name)).find(|it| it.exists());
        symlink(found.unwrap(), programs.path().join(name)).unwrap();
    }
    if let Some(script) = script {
        let path = programs.path().join("bwrap");
        fs::write(&path, script).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut copy = Command::new(env::current_exe().unwrap());
    let output = copy.arg(name).env(HASH, hash).env("PATH", programs.path()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}

#[test]
fn without_bubblewrap_only_own_code_builds() {
    let name = "without_bubblewrap_only_own_code_builds";
    assert_only_own_code_builds(name, None, "`bwrap` is not on the PATH");
}

#[test]
fn a_bubblewrap_that_fails_is_quoted() {
    let script = "#!/bin/sh\necho 'bwrap: no permission to create a namespace' >&2; exit 1";
    assert_only_own_code_builds("a_bubblewrap_that_fails_is_quoted", Some(script), "no permission");
}

#[test]
fn a_bubblewrap_before_0_5_knows_every_option() {
    let script = r#"#!/bin/sh
        case " $* " in *" --clearenv "*) echo 'bwrap: Unknown option' >&2; exit 1; esac
        echo "bwrap: its environment has ${SPLINTER_TEST_HASH:-nothing}" >&2; exit 1"#;
    let name = "a_bubblewrap_before_0_5_knows_every_option";
    assert_only_own_code_builds(name, Some(script), "its environment has nothing");
}

/// Stable cargo takes the option too, if it is told to act as a nightly one.
#[test]
#[ignore = "builds the allowed crates afresh"]
fn a_cargo_that_keeps_metadata_out_of_rlibs_builds_extensions() {
    const CACHE: &str = "SPLINTER_TEST_CACHE";
    if let Some(cache) = env::var_os(CACHE) {
        let item = "pub struct A(#[serde(serialize_with = \"hex::serialize\")] [u8; 1]);";
        let root = format!("use hex; #[derive(Serialize, bytemuck::Zeroable)] {item} {FUNCTION}");
        let artifact = Compiler::new().with_cache_dir(cache).compile(&source(&root, &[]));
        return assert_eq!(artifact.unwrap().manifest().functions.len(), 1);
    }
    let printed = Command::new("rustc").arg("--print=sysroot").output().unwrap().stdout;
    let (real, folder) = (str::from_utf8(&printed).unwrap().trim(), tempfile::tempdir().unwrap());
    let ours = folder.path();
    fs::create_dir(ours.join("bin")).unwrap();
    symlink(Path::new(real).join("lib"), ours.join("lib")).unwrap();
    symlink(Path::new(real).join("bin/rustc"), ours.join("bin/rustc")).unwrap();
    let scripts = [
        (
            "bin/cargo",
            format!(r#"RUSTC_BOOTSTRAP=1 exec {real}/bin/cargo -Zno-embed-metadata "$@""#),
        ),
        ("rustc", format!(r#"exec {real}/bin/rustc --sysroot={} "$@""#, ours.display())),
    ];
    for (name, script) in scripts {
        fs::write(ours.join(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(ours.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut copy = Command::new(env::current_exe().unwrap());
    copy.args(["--ignored", "a_cargo_that_keeps_metadata"]).env(CACHE, ours.join("cache"));
    let output = copy.env("RUSTC", ours.join("rustc")).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}

#[test]
#[ignore = "needs bubblewrap"]
fn untrusted_source_compiles_but_cannot_see_the_machines_files() {
    let compiler = Compiler::new().untrusted();
    assert_eq!(compiler.compile(&source(FUNCTION, &[])).unwrap().manifest().functions.len(), 1);

    let secret = tempfile::NamedTempFile::new().unwrap();
    fs::write(secret.path(), "the password").unwrap();
    for path in [secret.path(), &Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml")] {
        let root = format!("{SPLICE} const A: &str = splice!(({path:?}) include_str); {FUNCTION}");
        let error = compiler.compile(&source(&root, &[])).unwrap_err();
        assert_mentions(&error.to_string(), &["No such file"]);
    }
}
