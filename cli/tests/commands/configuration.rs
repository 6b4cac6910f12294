//! The configuration file, and the other files that ship for operators.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{Outcome, Server, WAIT_MAX, assert_has, isolated, serve, splinter};

/// A folder with `splinter.toml` in it.
struct Folder(TempDir);

impl Folder {
    fn with(text: impl AsRef<[u8]>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("splinter.toml"), text).unwrap();
        Self(folder)
    }

    fn serve(&self) -> Command {
        let mut command = splinter();
        command.args(["serve", "--json", "--config"]).arg(self.0.path().join("splinter.toml"));
        command
    }
}

fn setting(server: &Server, key: &str) -> String {
    server.run(&["config", "get", key]).text().trim_end().into()
}

fn values(server: &Server) -> Vec<(Value, Value)> {
    let all = server.run(&["config", "get", "--json"]).json();
    let pair = |setting: &Value| (setting["key"].clone(), setting["value"].clone());
    all["settings"].as_array().unwrap().iter().map(pair).collect()
}

#[test]
fn a_file_ranks_below_flags_variables_and_config_set_and_its_paths_are_its_own() {
    let folder = Folder::with(
        "listen = '127.0.0.1:0'\ndata-dir = 'kept'\nresp = '192.0.2.1:1'\nmetrics = '192.0.2.1:1'\n\
         workers = 1\noverload-k = 0.5\nbatch-size = 4\nmtu = 1400\npushback = false",
    );
    let start = || {
        let mut command = folder.serve();
        command.env("SPLINTER_MTU", "1300").env("SPLINTER_RESP", "127.0.0.1:0");
        command.env("SPLINTER_METRICS", "192.0.2.1:1").args(["--metrics", "127.0.0.1:0"]);
        Server::start_with(command.args(["--overload-k", "3"]))
    };
    start().run(&["config", "set", "batch-size", "8"]).text();
    let server = start();
    assert!(folder.0.path().join("kept").is_dir());
    assert_eq!(setting(&server, "overload-k"), "overload-k = 3 (flag)");
    assert_eq!(setting(&server, "mtu"), "mtu = 1300 (environment)");
    assert_eq!(setting(&server, "batch-size"), "batch-size = 8 (config set)");
    assert_eq!(setting(&server, "pushback"), "pushback = off (file)");
    assert_eq!(server.run(&["config", "unset", "batch-size"]).text(), "batch-size = 4 (file)\n");
}

#[test]
fn the_higher_source_chooses_between_disk_and_memory() {
    for (line, words, variables, durability) in [
        ("data-dir = 'd'", &["--in-memory"][..], &[][..], "memory"),
        ("data-dir = 'd'", &[], &[("SPLINTER_IN_MEMORY", "true")], "memory"),
        ("in-memory = true", &["--data-dir", "d"], &[], "sync"),
        ("in-memory = true", &[], &[("SPLINTER_DATA_DIR", "d")], "sync"),
    ] {
        let folder = Folder::with(format!("listen = '127.0.0.1:0'\n{line}"));
        let mut command = folder.serve();
        command.current_dir(&folder.0).args(words).envs(variables.iter().copied());
        let stats = Server::start_with(&mut command).run(&["stats", "--json"]).json();
        assert_eq!(stats["server"]["durability"], durability, "{line} {words:?} {variables:?}");
    }
}

#[test]
fn a_fault_is_refused_with_its_line_and_never_shows_a_secret() {
    for (lines, reason) in [
        ("overlod-k = 2", "the nearest is overload-k"),
        ("data_dir = 'd'", "the nearest is data-dir"),
        ("Workers = 2", "the nearest is workers"),
        ("max-memory = 2", "the nearest is max-memory-bytes"),
        ("admin-token = 'hunter2'", "the nearest is admin-token-file"),
        ("admin-token = hunter2", "not TOML"),
        ("\"\\u001b[2J\" = 1", "no key"),
        ("workers = 0", "workers must be a whole number from 1"),
        ("overload-k = nan", "overload-k must be a number above 0"),
        ("max-key-bytes = '4 KB'", "KiB"),
        ("listen = 7450", "HOST:PORT"),
        ("log-level = 'loud'", "error, warn, info, debug"),
        ("tls-key = ''", "empty"),
        ("workers = [1]", "must be text"),
        ("data-dir = 'd'", "choose data-dir or in-memory"),
        ("in-memory = true", "duplicate"),
        ("[server]\nworkers = 1", "no sections"),
    ] {
        let folder = Folder::with(format!("# A comment.\r\nin-memory = true\r\n{lines}"));
        let outcome = Outcome::of(folder.serve().arg("--check"));
        assert_has(
            outcome.json_error(2)["message"].as_str().unwrap(),
            &["splinter.toml\", line 3:", reason],
        );
        assert!(!outcome.stderr.contains(['\x1b']) && !outcome.stderr.contains("hunter2"));
    }
    Outcome::of(splinter().args(["serve", "--config", "absent.toml"]))
        .assert_fails(2, &["absent.toml"]);
    let variable = Outcome::of(serve().env("SPLINTER_LOG_LEVEL", "loud")).json_error(2);
    assert_has(variable["message"].as_str().unwrap(), &["SPLINTER_LOG_LEVEL must be one of"]);
}

#[test]
fn a_file_from_any_editor_reads_the_same() {
    let text = "# café\nlisten = '127.0.0.1:0'\nin-memory = true\nbatch-size = 4\n";
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for bytes in [
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        utf16(&format!("\u{feff}{text}")),
    ] {
        let folder = Folder::with(bytes);
        assert_eq!(
            setting(&Server::start_with(&mut folder.serve()), "batch-size"),
            "batch-size = 4 (file)"
        );
    }
    let latin = text.chars().map(|latin| latin as u8).collect();
    for bytes in [latin, utf16("batch-size = 4"), b"\x1f\x8b\x08\0".to_vec()] {
        let error = Outcome::of(Folder::with(bytes).serve().arg("--check")).json_error(2);
        assert_has(error["message"].as_str().unwrap(), &["not a text file in UTF-8"]);
    }
}

#[test]
fn a_check_starts_nothing_and_finds_what_would_stop_a_start() {
    let folder = Folder::with("data-dir = 'd'");
    assert_eq!(Outcome::of(folder.serve().arg("--check")).json()["valid"], true);
    assert!(!folder.0.path().join("d").exists());
    for line in ["resp = '0.0.0.0:0'", "resp = '127.0.0.1:7450'", "admin-token-file = 'absent'"] {
        Outcome::of(Folder::with(line).serve().arg("--check")).json_error(2);
    }
}

#[test]
fn the_sample_names_every_setting_and_shows_the_true_defaults() {
    let sample = Outcome::of(splinter().args(["config", "sample"])).text().to_owned();
    let defaults = sample.lines().filter_map(|line| line.strip_prefix('#'));
    let defaults: Vec<_> = defaults.filter(|line| line.starts_with(char::is_alphabetic)).collect();
    let folder = Folder::with(defaults.join("\n"));
    let own = ["--listen", "127.0.0.1:0", "--in-memory", "--workers", "1"];
    let server = Server::start_with(folder.serve().args(own));
    assert_eq!(setting(&server, "max-cpu-ms"), "max-cpu-ms = 5000 (file)");
    assert_eq!(values(&server), values(&Server::start()));
    for (key, _) in values(&server) {
        assert_has(&sample, &[&format!("{} = ", key.as_str().unwrap())]);
    }
}

#[test]
fn systemd_is_told_when_the_server_is_ready_and_when_it_stops() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd.set_read_timeout(Some(WAIT_MAX)).unwrap();
    let hear = || {
        let mut message = [0; 64];
        let len = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..len]).into_owned()
    };
    let server = Server::start_with(serve().env("NOTIFY_SOCKET", &path));
    assert_eq!(hear(), "READY=1\n");
    server.stop(libc::SIGTERM);
    assert_eq!(hear(), "STOPPING=1\n");
}

#[test]
#[ignore = "needs systemd-analyze"]
fn systemd_finds_no_fault_in_the_unit() {
    let folder = tempfile::tempdir().unwrap();
    let unit = include_str!("../../deploy/splinter.service");
    let path = folder.path().join("splinter.service");
    fs::write(&path, unit.replace("/usr/local/bin/splinter", env!("CARGO_BIN_EXE_splinter")))
        .unwrap();
    let outcome = Outcome::of(isolated("systemd-analyze").arg("verify").arg(path));
    assert!(outcome.text().is_empty() && !outcome.stderr.contains("splinter"), "{outcome:?}");
}

#[test]
#[ignore = "needs bash"]
fn bash_completes_commands_and_options() {
    let script = Outcome::of(splinter().args(["completions", "bash"])).text().to_owned();
    let folder = Folder::with(script);
    let complete = "source splinter.toml; COMP_WORDS=(splinter serve --metr); COMP_CWORD=2; \
                    _splinter splinter --metr serve; echo \"${COMPREPLY[@]}\"";
    let outcome = Outcome::of(isolated("bash").args(["-c", complete]).current_dir(&folder.0));
    assert_eq!(outcome.text(), "--metrics --metrics-token-file\n");
}
