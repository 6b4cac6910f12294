//! Follows the tutorial and other pages as their reader would, in a folder outside the checkout.
//!
//! A `console` block holds commands, each followed by its output. Any other block is a file, which
//! a comment on its first line names; with `, in part` after the name, it quotes that file.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;

use crate::harness::{Outcome, Server, assert_has, isolated};

const TUTORIAL: &str = include_str!("../../../docs/tutorial.md");

/// In shown output, stands for any text.
const WILDCARD: &str = "...";

#[test]
fn the_tutorials_functions_install_and_answer_as_shown() {
    let ran = Reader::new().follow(TUTORIAL, |line| !line.starts_with("cargo "));
    assert_has(
        &ran,
        &[
            "invoke counter.add",
            "invoke limiter.allow",
            "invoke shop.checkout",
            "invoke club.migrate",
            "invoke chat.say",
        ],
    );
}

#[test]
#[ignore = "builds three crates outside the checkout"]
fn the_whole_tutorial_runs_and_its_service_calls_a_function_in_every_placement() {
    let ran = Reader::new().follow(TUTORIAL, |_| true);
    assert_has(&ran, &["cargo test", "test result: ok", "cargo run", "--example chat"]);
    let places =
        [("server", "Server"), ("client", "Client"), ("asfp", "Server"), ("auto", "Server")];
    for (placement, place) in places {
        let line = ran.lines().find(|line| line.starts_with(&format!("{placement}: ")));
        assert!(line.is_some_and(|line| line.ends_with(place)), "{placement} in:\n{ran}");
    }
}

#[test]
fn a_new_function_is_measured_and_its_placement_drawn() {
    let mut reader = Reader::new();
    reader.follow(include_str!("../../../docs/own-functions.md"), |_| true);
    let read = |name| fs::read(reader.folder.path().join(name)).unwrap();
    assert!(
        read("add/trace.pdf").starts_with(b"%PDF")
            && read("quote/trace.png").starts_with(b"\x89PNG")
    );
    let figures =
        fs::read_dir(reader.folder.path().join("quote")).unwrap().map(|it| it.unwrap().path());
    let mut figures = figures.filter(|path| path.extension().is_some_and(|it| it == "json"));
    assert!(figures.any(|path| {
        let figure: serde_json::Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        figure["figure"]["panels"][0]["kind"] == "map"
    }));
}

#[test]
fn shown_output_must_match_whole_but_for_its_wildcards() {
    assert!(fits("a (...)\nb\n", "a (12)\nb\n") && fits("...\nok...\n", "x\ny\nok. 1\n"));
    assert!(!fits("a\n", "a\nb\n") && !fits("", "a") && !fits("a...b", "a b c"));
}

struct Reader {
    folder: TempDir,
    server: Option<Server>,
}

impl Reader {
    fn new() -> Self {
        let reader = Self { folder: tempfile::tempdir().unwrap(), server: None };
        // With the checkout's profile, cargo reuses the dependencies that it has built already.
        let manifest = fs::read_to_string(checkout().join("Cargo.toml")).unwrap();
        let (_, profile) = manifest.split_once("[profile.dev]").unwrap();
        let profile = profile.split("\n[").next().unwrap();
        reader.write(".cargo/config.toml", &format!("[profile.dev]{profile}"));
        reader
    }

    /// Goes through the page, and returns the `wanted` commands with what they printed.
    fn follow(&mut self, page: &str, wanted: impl Fn(&str) -> bool) -> String {
        let mut transcript = String::new();
        for block in page.split("\n```").skip(1).step_by(2) {
            let (language, body) = block.split_once('\n').unwrap();
            if language != "console" {
                self.take_file(body);
                continue;
            }
            for step in body.strip_prefix("$ ").unwrap().split("\n$ ") {
                let (line, shown) = step.split_once('\n').unwrap_or((step, ""));
                if wanted(line) {
                    transcript += &format!("$ {line}\n{}\n", self.take_step(line, shown));
                }
            }
        }
        transcript
    }

    fn take_file(&self, block: &str) {
        let (heading, text) = block.split_once('\n').unwrap();
        let name = heading.strip_prefix("// ").or(heading.strip_prefix("# "));
        let name = name.unwrap_or_else(|| panic!("this block names no file:\n{block}"));
        match name.strip_suffix(", in part") {
            Some(name) => {
                assert_has(&fs::read_to_string(self.folder.path().join(name)).unwrap(), &[text]);
            }
            // The clone's real path, unlike a link to it, is the same to cargo in every run.
            None => {
                self.write(name, &block.replace("../splinter", checkout().to_str().unwrap()));
            }
        }
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn take_step(&mut self, line: &str, shown: &str) -> String {
        let printed = match line {
            // The binary under test stands in for a release build of the same package.
            "cargo install --locked --path splinter/cli" => String::new(),
            // The default port may be taken.
            "splinter serve &" => {
                self.server = Some(Server::start());
                String::new()
            }
            _ => {
                let Outcome { status, stdout, .. } = Outcome::of(&mut self.shell(line));
                // Whether a step takes long enough to show its progress depends on the machine.
                let lines = str::from_utf8(&stdout).unwrap().split_inclusive('\n');
                let printed: String = lines.filter(|line| !line.contains(" s so far")).collect();
                let expected = i32::from(shown.starts_with("error: "));
                assert_eq!(status, Some(expected), "$ {line}\n{printed}");
                printed
            }
        };
        assert!(fits(shown, printed.trim_end()), "$ {line}\n{printed}\nis shown as\n{shown}");
        printed
    }

    fn shell(&self, line: &str) -> Command {
        if let Some((_, manifest)) = line.split_once("--manifest-path ") {
            let manifest = manifest.split(' ').next().unwrap();
            // The checkout's versions are the ones that can be had offline.
            let lock = self.folder.path().join(manifest).with_file_name("Cargo.lock");
            fs::copy(checkout().join("Cargo.lock"), lock).unwrap();
        }
        let binaries = Path::new(env!("CARGO_BIN_EXE_splinter")).parent().unwrap();
        let others = env::var_os("PATH").unwrap();
        let path = [binaries.to_owned()].into_iter().chain(env::split_paths(&others));
        let mut command = isolated("sh");
        // What cargo tells this test would have it rebuild ring, here and again for the checkout.
        for (name, _) in env::vars_os() {
            let starts = ["CARGO_MANIFEST_", "CARGO_PKG_", "OUT_DIR"];
            if starts.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
                command.env_remove(name);
            }
        }
        command
            .args(["-c", &format!("exec {line} 2>&1")])
            .current_dir(&self.folder)
            .env("PATH", env::join_paths(path).unwrap())
            .envs(self.server.iter().map(|server| ("SPLINTER_SERVER", &server.address)))
            .env("CARGO_NET_OFFLINE", "true")
            .env("CARGO_TERM_COLOR", "never")
            .env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap());
        command
    }
}

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().into()
}

fn fits(shown: &str, printed: &str) -> bool {
    let Some((start, rest)) = shown.split_once(WILDCARD) else { return shown == printed };
    printed.strip_prefix(start).is_some_and(|tail| {
        (0..=tail.len()).any(|skipped| tail.get(skipped..).is_some_and(|tail| fits(rest, tail)))
    })
}
