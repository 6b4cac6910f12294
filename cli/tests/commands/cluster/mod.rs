//! Several servers and a real etcd, which must be on the `PATH`.

mod etcd;
mod failovers;
mod faults;
mod gateway;
mod groups;
mod joining;
mod operating;
mod security;
mod spilling;
mod switchboard;
mod transfers;

use std::process::{Command, Stdio};
use std::sync::Arc;

use serde_json::Value;
use splinter_client::blocking::Client;
use splinter_workloads::ServerProcess;

use self::etcd::Etcd;
use self::switchboard::{Route, Switchboard};
use crate::harness::{Outcome, Server, WAIT_MAX, splinter, wait_until};
use crate::site::Site;

const NAMES: [&str; 3] = ["a", "b", "c"];

fn number_of(name: &str) -> usize {
    NAMES.iter().position(|known| *known == name).unwrap()
}

/// Three servers with data directories. All traffic to them and to etcd passes a switchboard.
struct Cluster {
    servers: [Option<Server>; 3],
    etcd: Etcd,
    sites: [Site; 3],
    switchboard: Arc<Switchboard>,
    /// For each server, the address at which it is reached, and that at which it reaches etcd.
    addresses: [[String; 2]; 3],
    options: Vec<String>,
    is_in_memory: bool,
}

impl Cluster {
    /// One whose servers have not been started.
    fn new(options: &[&str]) -> Self {
        let (etcd, sites, switchboard) =
            (Etcd::start(), [(); 3].map(|()| Site::new()), Arc::<Switchboard>::default());
        let addresses = std::array::from_fn(|server| {
            [
                switchboard.open(Route::To(server), &sites[server].address),
                switchboard.open(Route::EtcdOf(server), &etcd.site.address),
            ]
        });
        let options = options.iter().map(|option| option.to_string()).collect();
        Self {
            servers: [None, None, None],
            etcd,
            sites,
            switchboard,
            addresses,
            options,
            is_in_memory: false,
        }
    }

    fn start(options: &[&str]) -> Self {
        let mut cluster = Self::new(options);
        (0..NAMES.len()).for_each(|server| cluster.start_server(server));
        cluster
    }

    fn serve(&self, server: usize) -> Command {
        let ([address, etcd], site) = (&self.addresses[server], &self.sites[server]);
        let data = (!self.is_in_memory).then(|| site.data());
        let mut command = ServerProcess::command(splinter(), &site.address, 3, data.as_deref());
        command.args([
            "--etcd",
            &format!("http://{etcd}"),
            "--node",
            NAMES[server],
            "--advertise",
            address,
        ]);
        command.args(&self.options);
        command
    }

    fn start_server(&mut self, server: usize) {
        self.servers[server] = None;
        let log =
            std::fs::File::options().append(true).create(true).open(self.sites[server].path("log"));
        self.servers[server] =
            Some(Server::start_with(self.serve(server).stderr(Stdio::from(log.unwrap()))));
    }

    fn server(&self, server: usize) -> &Server {
        self.servers[server].as_ref().expect("it is running")
    }

    /// Runs a command line at one of the servers.
    fn run(&self, server: usize, line: &str) -> Outcome {
        self.server(server).run(&Vec::from_iter(line.split(' ')))
    }

    fn client(&self, server: usize, tenant: &str) -> Client {
        Client::from(
            pollster::block_on(builder(tenant).connect(&self.addresses[server][0])).unwrap(),
        )
    }

    /// A tenant's row of `cluster status`, or null.
    fn status_of(&self, asked: usize, tenant: &str) -> Value {
        let outcome = self.run(asked, "cluster status --json");
        let status: Value = serde_json::from_slice(&outcome.stdout).unwrap();
        status["tenants"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|it| it["name"] == tenant)
            .cloned()
            .unwrap_or_default()
    }

    fn owner_of(&self, tenant: &str) -> usize {
        let asked = self.servers.iter().position(Option::is_some).unwrap();
        number_of(self.status_of(asked, tenant)["server"].as_str().unwrap())
    }

    /// Begins a move, and does not wait for it.
    fn begin_move(&self, asked: usize, tenant: &str, target: usize) {
        let command = splinter_client::control::Command::MoveTenant {
            name: tenant.into(),
            server: NAMES[target].into(),
        };
        let operator = self.server(asked).connect(splinter_wire::NO_TENANT);
        // The server may not have found etcd or the others again yet.
        wait_until("a move begins", || {
            pollster::block_on(operator.as_async().control(&command, &[])).is_ok()
        });
    }

    fn await_rest(&self, asked: usize, tenant: &str, owner: usize) {
        wait_until("the tenant is in place", || {
            let status = self.status_of(asked, tenant);
            status["server"] == NAMES[owner] && status["moving"].is_null()
        });
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.switchboard.close();
        for (name, site) in NAMES.iter().zip(&self.sites).filter(|_| std::thread::panicking()) {
            let log = std::fs::read_to_string(site.path("log")).unwrap_or_default();
            log.lines()
                .skip(log.lines().count().saturating_sub(15))
                .for_each(|line| eprintln!("{name}: {line}"));
        }
    }
}

fn builder(tenant: &str) -> splinter_client::Builder {
    splinter_client::Client::builder().tenant(tenant).timeout(WAIT_MAX)
}

impl Server {
    fn connect(&self, tenant: &str) -> Client {
        builder(tenant).connect_blocking(&self.address).unwrap()
    }
}

/// Writes records that take many pages to pull.
fn fill(client: &Client) {
    client
        .multiput(
            "ballast",
            &Vec::from_iter((0..3000_u32).map(|key| (key, key.to_le_bytes().repeat(25)))),
        )
        .unwrap();
}

fn assert_filled(client: &Client) {
    let mut records: Vec<_> = client.scan("ballast").map(Result::unwrap).collect();
    records.sort();
    assert!(
        records
            .into_iter()
            .map(|(_, value)| value)
            .eq((0..3000_u32).map(|key| key.to_le_bytes().repeat(25)))
    );
}
