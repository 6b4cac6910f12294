//! Reading an extension from disk, and refusing sources that are not one.

use std::fs;

use splinter_build::{Compiler, Error, Source, read_source};
use tempfile::TempDir;

use crate::{assert_mentions, source};

fn folder_with(files: &[(&str, &[u8])]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (path, bytes) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    folder
}

fn expected(name: &str, files: &[(&str, &str)]) -> Source {
    let files = files.iter().map(|&(path, text)| (path.into(), text.into())).collect();
    Source { name: name.into(), files }
}

/// Why `source` is refused, which must happen before the cache is touched.
fn refusal(source: &Source) -> String {
    let folder = tempfile::tempdir().unwrap();
    let outcome = Compiler::new().with_cache_dir(folder.path().join("cache")).compile(source);
    assert!(!folder.path().join("cache").exists());
    match outcome {
        Err(Error::InvalidSource(message)) => message,
        other => panic!("expected a refusal, but got {other:?}"),
    }
}

#[test]
fn a_crate_gives_its_package_name_and_the_rust_files_under_src() {
    let folder = folder_with(&[
        ("Cargo.toml", b"\xef\xbb\xbf[package]\r\nname = \"rate-limit\"\r\n"),
        ("src/lib.rs", b"\xef\xbb\xbfmod a;\r\n"),
        ("src/a/mod.rs", b"// a"),
        ("src/notes.txt", b"\xff"),
        ("src/.#lib.rs", b"\xff"),
        ("tests/t.rs", b""),
    ]);
    let files = [("src/lib.rs", "mod a;\n"), ("src/a/mod.rs", "// a")];
    assert_eq!(read_source(folder.path()).unwrap(), expected("rate_limit", &files));
}

#[test]
fn a_bare_folder_or_a_single_file_gives_its_own_name() {
    let folder = folder_with(&[("graph/lib.rs", b"mod edge;"), ("graph/edge.rs", b"// edge")]);
    let read = |path| read_source(folder.path().join(path)).unwrap();
    let files = [("src/lib.rs", "mod edge;"), ("src/edge.rs", "// edge")];
    assert_eq!(read("graph"), expected("graph", &files));
    assert_eq!(read("graph/."), expected("graph", &files));
    assert_eq!(read("graph/edge.rs"), expected("edge", &[("src/lib.rs", "// edge")]));
}

#[test]
fn what_cannot_be_read_is_named() {
    let half = vec![b' '; (2 << 20) + 1];
    let folder = folder_with(&[
        ("plain/notes.txt", b""),
        ("workspace/Cargo.toml", b"[workspace]"),
        ("broken/Cargo.toml", b"[package"),
        ("program/Cargo.toml", b"package.name = 'program'"),
        ("program/src/main.rs", b""),
        ("latin.rs", b"// \xe9"),
        ("large/lib.rs", &half),
        ("large/more.rs", &half),
    ]);
    let error = |path| read_source(folder.path().join(path)).unwrap_err().to_string();
    assert_mentions(&error("absent"), &["cannot read", "absent", "No such file"]);
    assert_mentions(&error("plain"), &["plain is not an extension"]);
    assert_mentions(&error("plain/notes.txt"), &["notes.txt is not an extension"]);
    assert_mentions(&error("workspace"), &["Cargo.toml", "no `name`"]);
    assert_mentions(&error("broken"), &["Cargo.toml", "line 1"]);
    assert_mentions(&error("program"), &["has no src/lib.rs"]);
    assert_mentions(&error("latin.rs"), &["latin.rs is not UTF-8"]);
    assert_mentions(&error("large"), &["limit of 4 MiB"]);
}

#[test]
fn a_path_that_is_not_plainly_under_src_is_refused() {
    let long = format!("src/{}.rs", "a".repeat(300));
    let paths = ["src/../a.rs", "/a.rs", "a.rs", "src//a.rs", "src/./a.rs", "src/a", "src/a\0.rs"];
    for path in paths.into_iter().chain(["src/lib.rs/a.rs", "src/.rs", &long]) {
        assert_mentions(&refusal(&source("", &[(path, "")])), &["cannot be a file"]);
    }
}

#[test]
fn a_bad_name_or_too_much_source_is_refused() {
    for name in ["", "1st", "a.b", "a-b", "../a", "é", &"a".repeat(65)] {
        let source = Source { name: name.into(), ..source("", &[]) };
        assert_mentions(&refusal(&source), &["cannot name an extension"]);
    }
    assert_mentions(&refusal(&source(&" ".repeat(4 << 20), &[])), &["limit of 4 MiB"]);
    let mut many = source("", &[]);
    many.files.extend((0..1024).map(|n| (format!("src/m{n}.rs"), String::new())));
    assert_mentions(&refusal(&many), &["limit of 1024 files"]);
}

#[test]
fn a_cache_that_cannot_be_made_is_named() {
    let folder = folder_with(&[("file", b"")]);
    let compiler = Compiler::new().with_cache_dir(folder.path().join("file/cache"));
    let error = compiler.compile(&source("", &[])).unwrap_err();
    assert_mentions(&error.to_string(), &["cannot create", "file/cache"]);
}
