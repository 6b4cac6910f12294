//! A connection's settings, and the replies to the [`Local`] commands that read and change them.

use crate::arguments::{Arguments, is};
use crate::local::{Hello, Local, NAME_BYTES_MAX};
use crate::table::COMMANDS;
use crate::{Protocol, REDIS_VERSION, Writer, matches};

/// What an adapter knows of its server.
#[derive(Clone, Copy, Debug)]
pub struct ServerInfo {
    /// The number of this connection.
    pub id: i64,
    /// The longest frame that the server takes.
    pub frame_bytes: usize,
    /// Whether it has a log.
    pub is_durable: bool,
}

/// What a client has said of itself.
#[derive(Debug)]
pub(crate) struct ClientInfo {
    pub(crate) protocol: Protocol,
    name: Box<[u8]>,
}

impl Default for ClientInfo {
    fn default() -> Self {
        Self { protocol: Protocol::Two, name: Box::default() }
    }
}

impl ClientInfo {
    /// Executes a command whose credentials, if any, have been accepted, and returns the reply.
    pub(crate) fn execute(&mut self, command: Local<'_>, server: &ServerInfo) -> Vec<u8> {
        if let Local::Hello(Hello { protocol: Some(protocol), .. }, _) = command {
            self.protocol = protocol;
        }
        let mut out = Vec::new();
        let reply = &mut Writer::new(&mut out, self.protocol);
        match command {
            Local::Auth(_) | Local::Quit | Local::Ok => reply.status("OK"),
            Local::Hello(hello, _) => {
                self.name = hello.name.unwrap_or_else(|| self.name.clone());
                greet(server, reply);
            }
            Local::Pong => reply.status("PONG"),
            Local::SetName(name) => {
                self.name = name;
                reply.status("OK");
            }
            Local::GetName => reply.value(Some(&*self.name).filter(|name| !name.is_empty())),
            Local::Id => reply.integer(server.id),
            Local::Config(patterns) => describe_settings(patterns, server, reply),
            Local::CommandCount => reply.integer(COMMANDS.len() as i64),
            Local::CommandList => {
                reply.array(COMMANDS.len());
                COMMANDS.iter().for_each(|known| reply.bulk(known.name));
            }
            Local::CommandDocs(names) => describe_commands(names, reply),
            Local::Reset => {
                *self = Self::default();
                reply.status("RESET");
            }
        }
        out
    }
}

fn greet(server: &ServerInfo, reply: &mut Writer<'_>) {
    reply.map(7);
    ["server", "splinter", "version", REDIS_VERSION, "proto"].iter().for_each(|it| reply.bulk(it));
    reply.integer(reply.protocol as i64);
    reply.bulk("id");
    reply.integer(server.id);
    ["mode", "standalone", "role", "master", "modules"].iter().for_each(|it| reply.bulk(it));
    reply.array(0);
}

/// The settings of Redis that clients ask for, with the values that describe this server.
fn describe_settings(patterns: Arguments<'_>, server: &ServerInfo, reply: &mut Writer<'_>) {
    let appends = if server.is_durable { "yes" } else { "no" };
    let mut settings = vec![("appendonly", appends), ("databases", "1"), ("save", "")];
    settings.retain(|(name, _)| {
        patterns.iter().any(|it| {
            it.len() <= NAME_BYTES_MAX && matches(&it.to_ascii_lowercase(), name.as_bytes())
        })
    });
    reply.map(settings.len());
    settings.into_iter().flat_map(<[_; 2]>::from).for_each(|word| reply.bulk(word));
}

fn describe_commands(names: Arguments<'_>, reply: &mut Writer<'_>) {
    let is_wanted = |name| names.is_empty() || names.iter().any(|word| is(word, name));
    let wanted: Vec<_> = COMMANDS.iter().filter(|known| is_wanted(known.name)).collect();
    reply.map(wanted.len());
    for known in wanted {
        reply.bulk(known.name);
        reply.map(2);
        ["summary", known.summary, "group", "generic"].iter().for_each(|word| reply.bulk(word));
    }
}
