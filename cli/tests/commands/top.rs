//! `top`, driven in a terminal of 80 by 24.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use crate::harness::{Outcome, Server, WAIT_MAX, assert_has, pseudo_terminal, wait_until};

struct Terminal {
    keyboard: File,
    emulator: Arc<Mutex<vt100::Parser>>,
    process: Option<Child>,
}

impl Terminal {
    fn top(server: &Server, options: &[&str]) -> Self {
        let (keyboard, terminal) = pseudo_terminal();
        let size = libc::winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: the descriptor is open, and the request takes this struct.
        assert_eq!(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &size) }, 0);
        let mut command = server.command(&["top", "--interval", "0.1"]);
        command.args(options).stdin(terminal.try_clone().unwrap()).stdout(terminal);
        // SAFETY: the closure makes two system calls, which make this terminal the process's own.
        unsafe {
            command.pre_exec(|| match (libc::setsid(), libc::ioctl(0, libc::TIOCSCTTY, 0)) {
                (0.., 0) => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            })
        };
        let emulator = Arc::new(Mutex::new(vt100::Parser::new(24, 80, 0)));
        let (mut screen, fed) = (keyboard.try_clone().unwrap(), emulator.clone());
        thread::spawn(move || {
            let mut bytes = [0; 4096];
            while let Ok(len @ 1..) = screen.read(&mut bytes) {
                fed.lock().unwrap().process(&bytes[..len]);
            }
        });
        Self { keyboard, emulator, process: Some(command.spawn().unwrap()) }
    }

    /// Waits for a screen that has each of `parts`.
    #[track_caller]
    fn expect(&self, parts: &[&str]) -> String {
        let (began, mut screen) = (Instant::now(), String::new());
        wait_until("the screen shows them", || {
            screen = self.emulator.lock().unwrap().screen().contents();
            began.elapsed() > WAIT_MAX / 2 || parts.iter().all(|part| screen.contains(part))
        });
        assert_has(&screen, parts);
        screen
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Checks that it has ended well and given the terminal back.
    fn end(mut self) -> Outcome {
        let outcome = Outcome::wait_for(self.process.take().unwrap());
        outcome.text();
        wait_until("the terminal is as it was", || {
            let emulator = self.emulator.lock().unwrap();
            !emulator.screen().alternate_screen() && !emulator.screen().hide_cursor()
        });
        outcome
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.process.iter_mut().for_each(|process| drop((process.kill(), process.wait())));
    }
}

#[test]
fn it_shows_where_calls_run_and_changes_k() {
    let server = Server::start();
    server.run(&["ext", "install", "chase"]).text();
    let client = server.client().with_placement(splinter_client::Placement::Server);
    let is_over = Arc::new(AtomicBool::new(false));
    let caller = thread::spawn({
        let is_over = is_over.clone();
        move || {
            while !is_over.load(Relaxed)
                && client.invoke::<u64>("chase.run", (0, 0, 9000, true)).is_ok()
            {}
        }
    });
    let mut terminal = Terminal::top(&server, &[]);
    let columns = ["k = 2", "p99 <", "overloaded", " D ", " I\n", "█", "q quits"];
    let screen = terminal.expect(&[&columns[..], &["default/chase.run", "100%    0%"]].concat());
    assert!(screen.lines().count() == 24 && !screen.contains('…'), "{screen}");

    terminal.press("++-");
    terminal.expect(&["k = 4 ", "overload-k = 4 (config set)"]);
    terminal.press("kzero\r");
    terminal.expect(&["error: overload-k must be a number above 0", "k = 4 "]);
    terminal.press("k1e308\r");
    terminal.expect(&["▁█"]);
    terminal.press("u");
    terminal.expect(&["overload-k = 2 (default)"]);
    terminal.press("k0.257\x7f\rq");
    assert_has(&terminal.end().stderr, &["overload-k = 0.25"]);
    assert_has(server.run(&["config", "get", "overload-k"]).text(), &["0.25"]);
    is_over.store(true, Relaxed);
    caller.join().unwrap();
}

#[test]
fn many_workers_and_functions_fit_and_a_lost_server_is_told() {
    let server = Server::start_with(&mut splinter_workloads::ServerProcess::command(
        crate::harness::splinter(),
        "127.0.0.1:0",
        12,
        None,
    ));
    let operator = server.client();
    let mut tenants = Vec::new();
    for number in 0..20 {
        let name = format!("{number}-{}", "long".repeat(15));
        server.run(&["tenant", "add", &name]).text();
        let tenant = operator.open_session(&name, "").unwrap();
        tenant.install(splinter_ext::KV, Default::default()).unwrap();
        tenants.push(tenant);
    }
    let caller = keep_calling(tenants);
    let mut terminal = Terminal::top(&server, &[]);
    terminal.expect(&["on client", "and 10 more", "…/kv.increment", "and 13 more", "q quits"]);
    server.stop(libc::SIGKILL);
    terminal.expect(&["these figures are old"]);
    terminal.press("\x03");
    terminal.end();
    drop(caller);
}

/// Has each client call `kv.increment` again and again, until the result is dropped.
fn keep_calling(clients: Vec<splinter_client::blocking::Client>) -> Arc<()> {
    let owner = Arc::new(());
    let is_wanted = Arc::downgrade(&owner);
    thread::spawn(move || {
        let call = |client: &splinter_client::blocking::Client| {
            client.invoke::<i64>("kv.increment", ("t", b"k", 1)).is_ok()
        };
        while is_wanted.strong_count() > 0 && clients.iter().all(call) {}
    });
    owner
}

#[test]
fn a_tenant_sees_only_its_own_and_a_script_gets_one_interval() {
    let server = Server::start();
    server.run(&["ext", "install", "kv"]).text();
    server.run(&["invoke", "kv.put", "t", "idle", "1"]).text();
    let _caller = keep_calling(vec![server.client()]);
    let token = server.run(&["tenant", "add", "acme"]).text().trim().to_owned();
    let mut terminal = Terminal::top(&server, &["--token", &token]);
    let screen = terminal.expect(&["tenant acme", "function", "shown to the operator"]);
    assert!(!screen.contains("kv.") && !screen.contains("busy"), "{screen}");
    terminal.press("+q");
    terminal.end();

    wait_until("a call ends within an interval", || {
        let screen = server.run(&["top", "--interval", "0.1"]).text().to_owned();
        let rates = server.run(&["top", "--interval", "0.1", "--json"]).json();
        assert!(screen.contains("k = 2 ") && !format!("{screen}{rates}").contains("kv.put"));
        screen.contains("default/kv.increment")
            && rates["functions"][0]["function"] == "kv.increment"
    });
    server.run(&["top", "--interval", "0"]).assert_fails(2, &["0.1 to 3600"]);
}
