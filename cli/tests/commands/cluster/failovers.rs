//! A group whose servers each have a network namespace fails over again and again, under three workloads.
//!
//! It needs root. `JUDGE_FAILOVERS` says how often.

use std::process::{self, Command, Stdio};
use std::{env, fs};

use serde_json::Value;
use splinter_client::blocking::Client;
use splinter_wire::NO_TENANT;
use splinter_wire::control::{self, Answer};
use splinter_workloads::ServerProcess;

use super::etcd::Etcd;
use super::faults::{Progress, TENANT, await_progress, record};
use super::{NAMES, builder};
use crate::crashes::SETTINGS;
use crate::harness::{Outcome, Server, isolated, wait_until};
use crate::site::Site;

const TOKEN: &str = "the operator's token";

/// The clients have the bridge's first address, and etcd its second.
const CLIENTS: &str = "192.0.2.100";
const ETCD: &str = "192.0.2.101";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Kill,
    Wipe,
    Pause,
    /// It reaches nobody.
    Partition,
    /// It reaches only its clients.
    Isolation,
}

fn ip(line: &str) {
    Outcome::of(isolated("ip").args(line.split(' '))).text();
}

fn host(server: usize) -> String {
    format!("192.0.2.{}", server + 1)
}

fn namespace(server: usize) -> String {
    format!("splinter-{}-{}", process::id(), NAMES[server])
}

struct Group {
    servers: [Option<Server>; 3],
    sites: [Site; 3],
    etcd: Etcd,
}

impl Group {
    /// This thread, and those that it starts, get a namespace too.
    fn start() -> Self {
        // SAFETY: it takes no pointers, and affects only this thread.
        assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0, "it needs root");
        ["link set lo up", "link add switch up type bridge"].into_iter().for_each(ip);
        [CLIENTS, ETCD].iter().for_each(|it| ip(&format!("address add {it}/24 dev switch")));
        let etcd = Etcd::at(&format!("{ETCD}:2379"));
        let mut group =
            Self { servers: [None, None, None], sites: [(); 3].map(|()| Site::new()), etcd };
        for server in 0..NAMES.len() {
            let space = namespace(server);
            ip(&format!("netns add {space}"));
            ip(&format!("link add port{server} up master switch type veth peer eth netns {space}"));
            ip(&format!("-n {space} address add {}/24 dev eth", host(server)));
            ["lo", "eth"].iter().for_each(|link| ip(&format!("-n {space} link set {link} up")));
            group.start_server(server);
        }
        group.await_sync();
        group
    }

    fn start_server(&mut self, server: usize) {
        let (site, mut inside) = (&self.sites[server], isolated("ip"));
        inside.args(["netns", "exec", &namespace(server), env!("CARGO_BIN_EXE_splinter")]);
        let mut command: Command = ServerProcess::command(
            inside,
            &format!("{}:7450", host(server)),
            2,
            Some(&site.data()),
        );
        command.args(["--plaintext", "--group", "g", "--node", NAMES[server], "--etcd"]);
        command
            .arg(format!("http://{}", self.etcd.site.address))
            .env("SPLINTER_ADMIN_TOKEN", TOKEN);
        command.args(SETTINGS.iter().flat_map(|setting| ["--set", setting]));
        let log = fs::File::options().append(true).create(true).open(site.path("log")).unwrap();
        self.servers[server] = Some(Server::start_with(command.stderr(Stdio::from(log))));
    }

    fn stats_of(&self, server: usize) -> Value {
        let operator = builder(NO_TENANT)
            .token(TOKEN)
            .connect_blocking(format!("{}:7450", host(server)))
            .unwrap();
        let answer = pollster::block_on(operator.as_async().control(&control::Command::Stats, &[]));
        let Ok(Answer::Stats(stats)) = answer else { panic!("{answer:?}") };
        serde_json::to_value(stats.server.unwrap().group).unwrap()
    }

    /// Waits until all three are in sync in one epoch, and gives the primary.
    fn await_sync(&self) -> usize {
        let mut primary = None;
        wait_until("all are in sync", || {
            let all = [0, 1, 2].map(|server| self.stats_of(server));
            primary = all.iter().position(|it| it["role"] == "primary");
            primary.is_some()
                && all.iter().all(|it| it["copies"] == 3 && it["epoch"] == all[0]["epoch"])
        });
        primary.unwrap()
    }

    fn set_cut(&self, fault: Fault, server: usize, verb: &str) {
        let others = (0..NAMES.len()).filter(|other| *other != server).map(host);
        let clients = (fault == Fault::Partition).then(|| CLIENTS.into());
        for other in others.chain([ETCD.into()]).chain(clients) {
            ip(&format!("-n {} route {verb} blackhole {other}/32", namespace(server)));
        }
    }

    fn fail_over(&mut self, fault: Fault, progress: Progress<'_>) {
        let primary = self.await_sync();
        await_progress(progress);
        match fault {
            Fault::Kill | Fault::Wipe => self.servers[primary] = None,
            Fault::Pause => self.servers[primary].as_ref().unwrap().process.pause(),
            Fault::Partition | Fault::Isolation => self.set_cut(fault, primary, "add"),
        }
        let others = [1, 2].map(|step| (primary + step) % NAMES.len());
        wait_until("another serves", || {
            others.iter().any(|&it| self.stats_of(it)["role"] == "primary")
        });
        await_progress(progress);
        if fault == Fault::Wipe {
            fs::remove_dir_all(self.sites[primary].data()).unwrap();
        }
        match fault {
            Fault::Kill | Fault::Wipe => self.start_server(primary),
            Fault::Pause => self.servers[primary].as_ref().unwrap().process.resume(),
            Fault::Partition | Fault::Isolation => self.set_cut(fault, primary, "del"),
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        for (server, site) in self.sites.iter().enumerate() {
            self.servers[server] = None;
            drop(isolated("ip").args(["netns", "del", &namespace(server)]).output());
            let log = fs::read_to_string(site.path("log")).unwrap_or_default();
            let last = log.lines().skip(log.lines().count().saturating_sub(15));
            last.filter(|_| std::thread::panicking())
                .for_each(|line| eprintln!("{}: {line}", NAMES[server]));
        }
    }
}

#[test]
#[ignore = "run-scripts/judge/run runs it, and judges what it writes"]
fn record_for_the_judge() {
    use Fault::*;
    let count = env::var("JUDGE_FAILOVERS").map_or(5, |count| count.parse().unwrap());
    let mut group = Group::start();
    let operator = Client::from(
        pollster::block_on(builder(NO_TENANT).token(TOKEN).connect(format!("{}:7450", host(0))))
            .unwrap(),
    );
    let added = control::Command::AddTenant { name: TENANT.into() };
    pollster::block_on(operator.as_async().control(&added, &[])).unwrap();
    let addresses = [0, 1, 2].map(|server| format!("{}:7450", host(server)));
    record("failovers", &builder(TENANT).token(TOKEN).fetch_code(true), &addresses, |progress| {
        let faults = [Kill, Pause, Wipe, Partition, Isolation].into_iter().cycle();
        faults.take(count).for_each(|fault| group.fail_over(fault, progress));
        group.await_sync();
    });
    println!("{count} failovers");
}
