//! Reading one database of a Redis server. No error shows its password.

use std::env;
use std::time::Duration;

use anyhow::Result;
use redis::{Connection, ConnectionInfo, FromRedisValue, IntoConnectionInfo, Pipeline, RedisError};
use splinter_console::Usage;
use splinter_wire::{ErrorKind, Failure};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

/// About how many keys are listed at a time.
const SCAN_KEYS: usize = 1000;

/// A string's value, and its deadline in milliseconds since the Unix epoch.
pub(crate) type RedisString = (Vec<u8>, Option<u64>);

/// A connection to a Redis server, which is only read.
pub struct RedisSource {
    info: ConnectionInfo,
    connection: Connection,
    /// Before version 7, Redis tells only how long a key has left.
    tells_deadlines: bool,
}

fn parse(url: &str) -> Result<ConnectionInfo, Usage> {
    // The parser would take the start of such a password for the server's address.
    let path = url.split_once("://").and_then(|(_, rest)| rest.split_once(['/', '?', '#']));
    let is_split = path.is_some_and(|(host, rest)| !host.is_empty() && rest.contains('@'));
    let info = url.into_connection_info().ok().filter(|_| !is_split).ok_or_else(|| {
        let form = "redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]";
        Usage(format!(
            "--from-redis takes {form}, or rediss:// for TLS; in a password, write / ? # and % as \
             %2F %3F %23 and %25"
        ))
    })?;
    let settings = info.redis_settings().clone();
    Ok(match env::var("REDISCLI_AUTH") {
        Ok(password) if settings.password().is_none() && !password.is_empty() => {
            info.set_redis_settings(settings.set_password(password))
        }
        _ => info,
    })
}

fn failure(info: &ConnectionInfo, error: &RedisError) -> anyhow::Error {
    let is_denied = error.kind() == redis::ErrorKind::AuthenticationFailed
        || matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "NOPERM"));
    let (kind, hint) = match is_denied {
        true => (ErrorKind::Denied, "; check the password in the URL or in REDISCLI_AUTH"),
        false if error.is_io_error() => (ErrorKind::Unreachable, ""),
        false => (ErrorKind::Other, ""),
    };
    // A server's error may quote the command that it refuses.
    let mut cause = error.to_string();
    if let Some(password) = info.redis_settings().password().filter(|it| !it.is_empty()) {
        cause = cause.replace(password, "***");
    }
    Failure::new(kind, format!("cannot read from Redis at {}: {cause}{hint}", info.addr())).into()
}

impl RedisSource {
    /// Connects to a server that is not part of a Redis cluster.
    pub fn connect(url: &str) -> Result<Self> {
        let info = parse(url)?;
        let connect = || {
            let client = redis::Client::open(info.clone())?;
            let connection = client.get_connection_with_timeout(CONNECT_TIMEOUT)?;
            connection.set_read_timeout(Some(ANSWER_TIMEOUT))?;
            connection.set_write_timeout(Some(ANSWER_TIMEOUT)).map(|()| connection)
        };
        let mut connection = connect().map_err(|error| failure(&info, &error))?;
        let tells_deadlines = redis::cmd("PEXPIRETIME").arg("").exec(&mut connection).is_ok();
        let mut source = Self { info, connection, tells_deadlines };
        if source.section("cluster").contains("cluster_enabled:1") {
            let address = source.info.addr();
            let message =
                format!("Redis at {address} is part of a cluster, which cannot be imported");
            Err(Failure::new(ErrorKind::Unsupported, message))?;
        }
        Ok(source)
    }

    fn ask<T: FromRedisValue>(&mut self, commands: &Pipeline) -> Result<T> {
        commands.query(&mut self.connection).map_err(|error| failure(&self.info, &error))
    }

    /// A section of `INFO`, or nothing for a user who may not see it.
    fn section(&mut self, name: &str) -> String {
        redis::cmd("INFO").arg(name).query(&mut self.connection).unwrap_or_default()
    }

    /// How many keys the database has.
    pub(crate) fn key_count(&mut self) -> Result<u64> {
        let asked = redis::cmd("DBSIZE").query(&mut self.connection);
        asked.map_err(|error| failure(&self.info, &error))
    }

    /// The numbers of the server's other databases that have keys.
    pub(crate) fn other_databases(&mut self) -> Vec<i64> {
        let (keyspace, own) = (self.section("keyspace"), self.info.redis_settings().db());
        let number = |line: &str| line.strip_prefix("db")?.split_once(':')?.0.parse().ok();
        keyspace.lines().filter_map(number).filter(|&number| number != own).collect()
    }

    /// The keys at a cursor, and the next cursor, which is 0 after the last.
    pub(crate) fn scan(&mut self, cursor: u64) -> Result<(u64, Vec<Vec<u8>>)> {
        let (page,) =
            self.ask(redis::pipe().cmd("SCAN").arg(cursor).arg("COUNT").arg(SCAN_KEYS))?;
        Ok(page)
    }

    /// Each key's type, and its length if it is a string.
    pub(crate) fn describe(&mut self, keys: &[Vec<u8>]) -> Result<Vec<(String, usize)>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let mut commands = redis::pipe();
        for key in keys {
            commands.cmd("TYPE").arg(key).cmd("STRLEN").arg(key);
        }
        let answers: Vec<redis::RedisResult<redis::Value>> = self.ask(commands.ignore_errors())?;
        let (mut answers, mut described) = (answers.into_iter(), Vec::new());
        while let Some((kind, len)) = answers.next().zip(answers.next()) {
            let kind = kind.map_err(|error| failure(&self.info, &error))?;
            // `STRLEN` fails for any other type.
            let len = len.ok().and_then(|len| usize::from_redis_value(len).ok());
            described.push((String::from_redis_value(kind)?, len.unwrap_or(0)));
        }
        Ok(described)
    }

    /// Reads strings and their deadlines at one instant. A key that is no string by then gives none.
    pub(crate) fn strings(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<RedisString>>> {
        let mut commands = redis::pipe();
        commands.atomic().cmd("MGET").arg(keys);
        let ask_for_time = if self.tells_deadlines { "PEXPIRETIME" } else { "PTTL" };
        keys.iter().for_each(|key| _ = commands.cmd(ask_for_time).arg(key));
        if !self.tells_deadlines {
            commands.cmd("TIME");
        }
        let mut answers = self.ask::<Vec<redis::Value>>(&commands)?.into_iter();
        let values = Vec::<Option<Vec<u8>>>::from_redis_value(answers.next().unwrap_or_default())?;
        let (seconds, microseconds): (u64, u64) = match self.tells_deadlines {
            true => (0, 0),
            false => FromRedisValue::from_redis_value(answers.next_back().unwrap_or_default())?,
        };
        let base_ms = seconds.saturating_mul(1000).saturating_add(microseconds / 1000);
        let string = |(value, time): (Option<Vec<u8>>, _)| {
            // It is -1 for a key that does not expire, and -2 for one that has.
            let time_ms = i64::from_redis_value(time)?;
            let deadline_ms = u64::try_from(time_ms).ok().map(|it| base_ms.saturating_add(it));
            Ok(value.filter(|_| time_ms != -2).map(|value| (value, deadline_ms)))
        };
        values.into_iter().zip(answers).map(string).collect()
    }
}
