//! An etcd process of a test's own.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::harness::wait_until;
use crate::site::Site;

pub(super) struct Etcd {
    process: Option<Child>,
    pub(super) site: Site,
}

impl Etcd {
    pub(super) fn start() -> Self {
        let mut etcd = Self { process: None, site: Site::new() };
        etcd.restart();
        etcd
    }

    pub(super) fn at(address: &str) -> Self {
        let mut etcd = Self { process: None, site: Site::new() };
        etcd.site.address = address.into();
        etcd.restart();
        etcd
    }

    pub(super) fn host(&self) -> &str {
        self.site.address.split_once(':').unwrap().0
    }

    pub(super) fn restart(&mut self) {
        self.restart_with("http", &[]);
        wait_until("etcd answers", || self.post("kv/range", &json!({"key": "AA=="})).is_some());
    }

    pub(super) fn restart_with(&mut self, scheme: &str, options: &[&str]) {
        self.kill();
        let url = format!("{scheme}://{}", self.site.address);
        let held = TcpListener::bind(&self.site.address).unwrap();
        let peer_url = format!(
            "http://{}",
            TcpListener::bind((self.host(), 0)).unwrap().local_addr().unwrap()
        );
        drop(held);
        let mut command = Command::new("etcd");
        command.arg("--data-dir").arg(self.site.data()).args(options);
        command.args([
            "--listen-client-urls",
            &url,
            "--advertise-client-urls",
            &url,
            "--listen-peer-urls",
            &peer_url,
        ]);
        command.args(["--heartbeat-interval", "10", "--election-timeout", "100"]);
        self.process = Some(
            command
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .expect("etcd is on the PATH"),
        );
    }

    pub(super) fn id(&self) -> u32 {
        self.process.as_ref().expect("it is running").id()
    }

    pub(super) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            drop((process.kill(), process.wait()));
        }
    }

    /// The answer to a request that succeeds.
    pub(super) fn post(&self, path: &str, body: &Value) -> Option<Value> {
        let (mut socket, body, mut answer) =
            (TcpStream::connect(&self.site.address).ok()?, body.to_string(), String::new());
        write!(socket, "POST /v3/{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            .ok()?;
        socket.read_to_string(&mut answer).ok()?;
        let (head, body) = answer.split_once("\r\n\r\n")?;
        head.contains(" 200 ").then(|| serde_json::from_str(body).unwrap())
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        self.kill();
    }
}
