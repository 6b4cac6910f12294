//! The `auth` commands.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::{Outcome, Server, assert_has, isolated, serve};

/// Openwall's known answer for the password `U*U`.
const HASH: &str = "$2a$05$CCCCCCCCCCCCCCCCCCCCC.E5YPO9kmyuRGyh0XouQYb4YMJKvyOeW";
const PLACEMENTS: [&str; 4] = ["auto", "asfp", "server", "client"];

fn auth(server: &Server, words: &[&str], input: impl AsRef<[u8]>) -> Outcome {
    server.run_with_input(&[&["auth"], words].concat(), input.as_ref())
}

fn add(server: &Server, user: &str, input: impl AsRef<[u8]>) -> Outcome {
    auth(server, &["add", user, "--cost", "4"], input)
}

#[track_caller]
fn verifies(server: &Server, user: &str, input: impl AsRef<[u8]>) -> bool {
    let outcome = auth(server, &["check", user], input);
    if outcome.status != Some(0) {
        outcome.assert_fails(1, &["wrong user or password"]);
    }
    outcome.status == Some(0)
}

#[test]
fn a_user_is_added_checked_changed_and_removed() {
    let server = Server::start();
    let added = add(&server, "ada", "one\n");
    assert_eq!((added.text(), &*added.stderr), ("added ada\n", "installed the extension auth\n"));
    add(&server, "ada", "two\n").assert_fails(1, &["already", "auth change"]);
    for placement in PLACEMENTS {
        let check = ["check", "ada", "--placement", placement, "--json"];
        assert_eq!(auth(&server, &check, "one").json()["verified"], true);
        assert_eq!(auth(&server, &check, "two").json_error(1)["kind"], "function");
    }

    auth(&server, &["change", "ada"], "two\nthree\n").assert_fails(1, &["wrong"]);
    auth(&server, &["change", "ada"], "one\n").assert_fails(2, &["current", "1 line"]);
    assert_eq!(auth(&server, &["change", "ada"], "one\ntwo\n").text(), "changed ada\n");
    assert!(verifies(&server, "ada", "two") && !verifies(&server, "ada", "one"));
    auth(&server, &["change", "ada", "--reset"], "three\n").text();
    assert!(verifies(&server, "ada", "three"));

    assert_eq!(server.run(&["auth", "remove", "ada", "--json"]).json()["removed"], true);
    assert!(!verifies(&server, "ada", "three"));
    server.run(&["auth", "remove", "ada"]).assert_fails(1, &["no user \"ada\""]);
    auth(&server, &["change", "ada", "--reset"], "four").assert_fails(1, &["no user"]);
}

#[test]
fn only_the_line_ending_is_dropped_from_a_password() {
    let server = Server::start();
    add(&server, "ada", b" caf\xe9 \r\n").text();
    assert!(verifies(&server, "ada", b" caf\xe9 ") && verifies(&server, "ada", b" caf\xe9 \n"));
    assert!(!verifies(&server, "ada", b" caf\xe9") && !verifies(&server, "ada", b" caf\xe9 \0"));
    add(&server, "bob", "one\ntwo\n").assert_fails(2, &["one line", "2 lines"]);
    add(&server, "bob", "x".repeat(73)).assert_fails(1, &["72 bytes"]);
    add(&server, "bob", "").assert_fails(1, &["empty"]);
    add(&server, "bob", "x".repeat(72) + "\n").text();
    server.run(&["auth", "add", "eve", "--cost", "15"]).assert_fails(2, &["4..=14"]);
}

#[test]
fn no_output_has_a_password_or_tells_an_unknown_user_from_a_wrong_password() {
    let server = Server::start_with(&mut serve());
    let outcomes = [
        add(&server, "ada", "hunter2"),
        auth(&server, &["check", "ada", "--json"], "hunter22"),
        auth(&server, &["check", "bob", "--json"], "hunter22"),
        add(&server, "bob", "hunter2".repeat(11)),
        add(&server, "bob", "hunter2\nhunter2"),
        auth(&server, &["import", "-"], "bob:hunter2\n"),
    ];
    let said = outcomes.map(|it| it.stderr + str::from_utf8(&it.stdout).unwrap());
    assert_eq!(said[1], said[2]);
    let everything = said.concat() + &server.stop(libc::SIGTERM).1;
    assert!(!everything.contains("hunter"), "{everything}");
}

/// The end that a terminal emulator would hold, and the end that a program reads.
fn pseudo_terminal() -> (File, File) {
    let open = |path: &str| {
        File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(path).unwrap()
    };
    let (screen, mut number) = (open("/dev/ptmx"), 0_u32);
    // SAFETY: the descriptor is open, and the pointer is to a live integer of the right type.
    let statuses = unsafe {
        let descriptor = screen.as_raw_fd();
        (libc::unlockpt(descriptor), libc::ioctl(descriptor, libc::TIOCGPTN, &mut number))
    };
    assert_eq!(statuses, (0, 0));
    (screen, open(&format!("/dev/pts/{number}")))
}

/// Types a line at each prompt of `auth add ada`. Returns the outcome and all that was shown.
fn add_on_terminal(server: &Server, lines: [&str; 2]) -> (Outcome, String) {
    let (screen, terminal) = pseudo_terminal();
    let mut command = server.command(&["auth", "add", "ada", "--cost", "4"]);
    // SAFETY: both calls are safe between a fork and an exec, and take no pointers.
    unsafe {
        command.stdin(terminal).pre_exec(|| {
            let failed = libc::setsid() < 0 || libc::ioctl(0, libc::TIOCSCTTY, 0) < 0;
            if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
        })
    };
    let process = command.spawn().unwrap();
    drop(command);
    let (mut reader, mut shown) = (BufReader::new(&screen), Vec::new());
    for line in lines {
        reader.read_until(b':', &mut shown).unwrap();
        wait_until_echo_is_off(&screen);
        (&screen).write_all(format!("{line}\n").as_bytes()).unwrap();
    }
    // Linux reports the closing of the other end as an error, after all that was written.
    let _ = reader.read_to_end(&mut shown);
    (Outcome::wait_for(process), String::from_utf8(shown).unwrap())
}

fn wait_until_echo_is_off(screen: &File) {
    let began = Instant::now();
    loop {
        // SAFETY: a `termios` is plain integers, for which zero is a value.
        let mut modes: libc::termios = unsafe { std::mem::zeroed() };
        // SAFETY: the descriptor is open, and the pointer is to a live `termios`.
        assert_eq!(unsafe { libc::tcgetattr(screen.as_raw_fd(), &mut modes) }, 0);
        if modes.c_lflag & libc::ECHO == 0 {
            return;
        }
        assert!(began.elapsed() < Duration::from_secs(60), "the terminal still echoes");
        std::thread::yield_now();
    }
}

#[test]
fn a_terminal_asks_twice_for_a_new_password_and_never_shows_it() {
    let server = Server::start();
    add_on_terminal(&server, ["hunter2", "hunter3"]).0.assert_fails(2, &["differ"]);
    let (outcome, shown) = add_on_terminal(&server, ["hunter2", "hunter2"]);
    assert_eq!(outcome.text(), "added ada\n");
    assert_eq!(shown.split_whitespace().collect::<String>(), "Newpassword:Newpasswordagain:");
    assert!(verifies(&server, "ada", "hunter2"));
}

#[test]
fn a_file_with_another_scheme_imports_nothing_unless_that_user_is_skipped() {
    let server = Server::start();
    let file = format!("ada:{HASH}\nbob:$apr1$r31.....$HqJZimcKQFAMYayBlzkrA/\n");
    let refused = auth(&server, &["import", "-"], &file);
    refused
        .assert_fails(2, &["line 2", "bob", "MD5", "nothing was imported", "--skip-unsupported"]);
    auth(&server, &["import", "-"], "# nobody\n").assert_fails(2, &["no user"]);
    server.run(&["auth", "import", "absent.txt"]).assert_fails(2, &["absent.txt"]);
    for (path, input) in [("-", &*file), ("-", "ada\n"), ("-", ""), ("absent.txt", "")] {
        let refused = auth(&server, &["import", path, "--json"], input);
        assert_eq!(refused.json_error(2)["kind"], "bad_input");
    }
    let tenant = server.run(&["stats", "--json"]).json()["tenant"].clone();
    assert_eq!((&tenant["records"], &tenant["extensions"]), (&0.into(), &0.into()));

    let skipping = auth(&server, &["import", "-", "--skip-unsupported"], &file);
    assert_eq!(skipping.text(), "read 2 users: 1 added, 1 skipped\n");
    assert_has(&skipping.stderr, &["skipped line 2", "bob"]);
    assert!(verifies(&server, "ada", "U*U"));
}

#[test]
fn an_import_says_whom_it_replaced_and_an_export_gives_the_file_back() {
    let server = Server::start();
    add(&server, "bob", "own").text();
    let file = format!("ada:{HASH}\nbob:{HASH}\n");
    let kept = auth(&server, &["import", "-", "--keep-existing", "--json"], &file).json();
    assert_eq!((&kept["added"], &kept["kept"]), (&1.into(), &1.into()));
    assert!(verifies(&server, "bob", "own"));
    let replaced = auth(&server, &["import", "-"], &file);
    assert_eq!(replaced.text(), "read 2 users: 0 added, 1 replaced, 1 unchanged\n");
    assert_eq!(server.run(&["auth", "export"]).text(), file);
    let exported = server.run(&["auth", "export", "--json"]).json();
    assert_eq!(exported["hashes"], json!({ "ada": HASH, "bob": HASH }));
}

#[test]
fn a_token_that_can_only_invoke_checks_on_the_server_and_gets_no_hash() {
    let server = Server::start();
    server.run(&["ext", "install", "auth"]).text();
    add(&server, "ada", "one").text();
    let token = server.run(&["token", "add", "--rights", "invoke"]);
    let token = token.text().trim();
    for placement in PLACEMENTS {
        auth(&server, &["check", "ada", "--placement", placement, "--token", token], "one").text();
    }
    server.run(&["auth", "export", "--token", token]).assert_fails(1, &["read"]);
    let stats = server.run(&["stats", "--json"]).json();
    let functions = stats["functions"].as_array().unwrap();
    let check = functions.iter().find(|it| it["function"] == "auth.check");
    assert_eq!(check.unwrap()["on_server"], PLACEMENTS.len());
}

#[test]
fn a_token_that_can_only_invoke_serves_logins_and_takes_over_no_account() {
    let server = Server::start();
    add(&server, "ada", "one").text();
    let token = server.run(&["token", "add", "--rights", "invoke"]);
    let front_end = |words: &[&str], input: &str| {
        auth(&server, &[words, &["--token", token.text().trim()]].concat(), input)
    };
    front_end(&["change", "ada", "--reset"], "two").assert_fails(1, &["write"]);
    front_end(&["remove", "ada"], "").assert_fails(1, &["write"]);
    front_end(&["import", "-"], &format!("ada:{HASH}")).assert_fails(1, &["write"]);
    front_end(&["change", "ada", "--cost", "4"], "one\ntwo").text();
    front_end(&["add", "bob", "--cost", "4"], "three").text();
}

#[test]
fn a_name_that_is_an_option_never_passes_for_a_right_password() {
    let server = Server::start();
    for command in ["check", "change"] {
        for name in ["--help", "-h", "--json", "--version", "-V", "--", "--reset", "--help=false"] {
            assert_eq!(server.run(&["auth", command, name]).status, Some(2), "{command} {name}");
        }
        let help = server.run(&["auth", command, "--help"]);
        assert_has(&help.stderr, &[&format!("splinter auth {command}"), "--placement", "--token"]);
        assert_has(server.run(&["help", "auth", command]).text(), &["standard input"]);
    }
    auth(&server, &["add", "--cost", "4", "--", "--help"], "one").text();
    auth(&server, &["check", "--", "--help"], "one").text();
}

#[test]
#[ignore = "needs htpasswd, from the package apache2-utils"]
fn hashes_from_htpasswd_verify_here_and_ours_verify_there() {
    let (server, folder) = (Server::start(), tempfile::tempdir().unwrap());
    let [theirs, ours] = ["theirs", "ours"].map(|name| folder.path().join(name));
    let htpasswd = |options: &str, file, user: &str, password: &str| {
        Outcome::of(isolated("htpasswd").arg(options).arg(file).args([user, password]))
    };
    let passwords = ["x", "two words: $5", "pâté 電", &"7".repeat(71), &"7".repeat(72)];

    File::create(&theirs).unwrap();
    let only_theirs = ["", &"7".repeat(100)];
    let all = || passwords.iter().chain(&only_theirs).zip('a'..);
    for (password, user) in all() {
        htpasswd("-bB", &theirs, &format!("their-{user}"), password).text();
    }
    server.run(&["auth", "import", theirs.to_str().unwrap()]).text();
    for (password, user) in all() {
        assert!(verifies(&server, &format!("their-{user}"), password), "{password}");
        assert!(!verifies(&server, &format!("their-{user}"), format!("?{password}")));
    }

    for (password, user) in passwords.iter().zip('a'..) {
        add(&server, &format!("our-{user}"), password).text();
    }
    fs::write(&ours, server.run(&["auth", "export"]).text()).unwrap();
    for (password, user) in passwords.iter().zip('a'..) {
        let user = format!("our-{user}");
        htpasswd("-bv", &ours, &user, password).text();
        assert_eq!(htpasswd("-bv", &ours, &user, &format!("?{password}")).status, Some(3));
    }
}
