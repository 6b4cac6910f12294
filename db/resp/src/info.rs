//! The answer to `INFO`.

use crate::arguments::is;
use crate::{REDIS_VERSION, Writer};

/// What one tenant is told about the server.
#[derive(Clone, Copy, Debug)]
pub struct Info<'a> {
    /// The tenant's name.
    pub tenant: &'a str,
    /// How long the server has run.
    pub uptime_s: u64,
    /// The tenant's open sessions.
    pub sessions: usize,
    /// The memory that it holds.
    pub used_bytes: u64,
    /// The most that it may.
    pub quota_bytes: Option<u64>,
    /// Whether there is a log.
    pub is_durable: bool,
    /// The records of database 0.
    pub keys: usize,
}

impl Info<'_> {
    /// Writes the sections that are named, or else all.
    pub fn write(self, wanted: &[&[u8]], reply: &mut Writer<'_>) {
        let Self { tenant, uptime_s, sessions, used_bytes, quota_bytes, is_durable, keys } = self;
        let server = format!(
            "redis_version:{REDIS_VERSION}\nredis_mode:standalone\nserver_name:splinter\n\
             splinter_version:{}\ntenant:{tenant}\nuptime_in_seconds:{uptime_s}\n",
            env!("CARGO_PKG_VERSION")
        );
        let quota_bytes = quota_bytes.unwrap_or(0);
        let memory = format!(
            "used_memory:{used_bytes}\nmaxmemory:{quota_bytes}\nmaxmemory_policy:noeviction\n"
        );
        let sections = [
            ("Server", server),
            ("Clients", format!("connected_clients:{sessions}\n")),
            ("Memory", memory),
            ("Persistence", format!("loading:0\naof_enabled:{}\n", u8::from(is_durable))),
            ("Replication", "role:master\nconnected_slaves:0\n".into()),
            ("Cluster", "cluster_enabled:0\n".into()),
            ("Keyspace", if keys > 0 { format!("db0:keys={keys}\n") } else { String::new() }),
        ];
        let is_named = |name: &str| wanted.iter().any(|word| is(word, name));
        let wants_all =
            wanted.is_empty() || ["all", "default", "everything"].into_iter().any(is_named);
        let shown = sections.iter().filter(|(name, _)| wants_all || is_named(name));
        let shown: Vec<_> = shown.map(|(name, lines)| format!("# {name}\n{lines}")).collect();
        reply.verbatim(&shown.join("\n").replace('\n', "\r\n"));
    }
}
