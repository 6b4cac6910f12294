//! A pipelined connection to Redis or Valkey, which allocates nothing for a request.

use std::collections::VecDeque;
use std::net::SocketAddr;

use anyhow::{Result, bail};
use splinter_speed::board;
use splinter_speed::data::{Data, Operation, Shape, Work};
use splinter_speed::jobs::{LEASE_MS, LIST, PAYLOAD, Step, WAIT_S};

use crate::reply::Reply;
use crate::socket::Socket;

/// It is a fifth faster than getting each value whole and cutting it in Lua.
const CHASE: &str = "
    local key = KEYS[1]
    for _ = 1, tonumber(ARGV[1]) do key = redis.call('GETRANGE', key, '0', '7') end
    return key";

/// It leaves the arithmetic to the server, which is one command fewer than two gets and two sets.
const TRANSFER: &str = "
    if tonumber(redis.call('GET', KEYS[1])) < tonumber(ARGV[1]) then
        return redis.error_reply('insufficient funds')
    end
    redis.call('DECRBY', KEYS[1], ARGV[1])
    return redis.call('INCRBY', KEYS[2], ARGV[1])";

/// It computes the low 16 bits of what `chase.run` does.
const BURN: &str = "
    local state = struct.unpack('>I2', redis.call('GET', KEYS[1]), 7)
    for _ = 1, tonumber(ARGV[1]) do state = (state * 32557 + 33103) % 65536 end
    return state";

const SCORE: &str = "
    redis.call('ZINCRBY', KEYS[1], ARGV[1], ARGV[2])
    return redis.call('ZREVRANK', KEYS[1], ARGV[2]) + 1";

/// The bundled queue in Lua. A member is a job's id, its attempts and the most that it may have. Its
/// priority is its score among the ready, and is kept before its payload in a hash.
const PUSH: &str = "
    local id = string.format('%016d', redis.call('INCR', KEYS[1]))
    redis.call('HSET', KEYS[2], id, struct.pack('<i4', ARGV[2]) .. ARGV[1])
    redis.call('ZADD', KEYS[3], -ARGV[2], id .. ':0:' .. ARGV[3])
    return tonumber(id)";

/// It returns the payload and then the receipt, which is the member.
const TAKE: &str = "
    local time = redis.call('TIME')
    local now = time[1] * 1000 + math.floor(time[2] / 1000)
    for _, due in ipairs(redis.call('ZRANGE', KEYS[3], '-inf', now, 'BYSCORE', 'LIMIT', 0, 32)) do
        local id, attempts, most = string.match(due, '(%d+):(%d+):(%d+)')
        local priority = struct.unpack('<i4', redis.call('HGET', KEYS[1], id))
        redis.call('ZREM', KEYS[3], due)
        redis.call('ZADD', attempts == most and KEYS[4] or KEYS[2], -priority, due)
    end
    local first = redis.call('ZPOPMIN', KEYS[2])[1]
    if not first then return false end
    local id, attempts, most = string.match(first, '(%d+):(%d+):(%d+)')
    local receipt = id .. ':' .. (attempts + 1) .. ':' .. most
    redis.call('ZADD', KEYS[3], now + ARGV[1], receipt)
    return string.sub(redis.call('HGET', KEYS[1], id), 5) .. receipt";

const FINISH: &str = "
    if redis.call('ZREM', KEYS[2], ARGV[1]) == 0 then return 0 end
    return redis.call('HDEL', KEYS[1], string.sub(ARGV[1], 1, 16))";

pub(crate) struct Resp {
    pub(crate) socket: Socket,
    tags: VecDeque<u64>,
    /// The digests of the scripts above.
    scripts: [Vec<u8>; 7],
}

fn number(out: &mut Vec<u8>, mark: u8, number: usize) {
    out.push(mark);
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    out.extend_from_slice(b"\r\n");
}

#[inline]
fn command(out: &mut Vec<u8>, words: &[&[u8]]) {
    number(out, b'*', words.len());
    for word in words {
        number(out, b'$', word.len());
        out.extend_from_slice(word);
        out.extend_from_slice(b"\r\n");
    }
}

/// Takes the first reply, if it is whole.
#[inline]
fn take_reply(bytes: &mut &[u8]) -> Result<Option<Reply>> {
    let Some(end) = bytes.iter().position(|&byte| byte == b'\n') else { return Ok(None) };
    let (line, mut rest) = bytes.split_at(end + 1);
    let is_decimal = |digits: &[u8]| digits.iter().all(u8::is_ascii_digit);
    let decimal = |digits: &[u8]| digits.iter().fold(0, |sum, it| 10 * sum + u64::from(it - b'0'));
    let reply = match line {
        b"+OK\r\n" => Reply::Done,
        [b':', digits @ .., b'\r', b'\n'] if is_decimal(digits) => Reply::Number(decimal(digits)),
        [b'$', digits @ .., b'\r', b'\n'] if is_decimal(digits) => {
            let len = decimal(digits) as usize;
            let Some(value) = rest.split_off(..len + 2) else { return Ok(None) };
            Reply::value(&value[..len])
        }
        [b'*', digits @ .., b'\r', b'\n'] if is_decimal(digits) => {
            let mut digest = 0;
            for _ in 0..decimal(digits) {
                // Each is a name's length, and then the name.
                let Some(item) = rest.split_off(..5 + size_of::<board::Name>() + 2) else {
                    return Ok(None);
                };
                digest = board::digest(digest, &item[..item.len() - 2]);
            }
            Reply::Page(digest)
        }
        _ => bail!("the server answered {}", line.trim_ascii().escape_ascii()),
    };
    *bytes = rest;
    Ok(Some(reply))
}

impl Resp {
    pub(crate) fn connect(address: SocketAddr) -> Result<Self> {
        let mut socket = Socket::connect(address)?;
        let mut load = |script: &str| {
            command(&mut socket.unsent, &[b"SCRIPT", b"LOAD", script.as_bytes()]);
            match socket.wait_for(take_reply) {
                Ok(Reply::Value(digest)) => Ok(digest.to_vec()),
                Ok(other) => bail!("loading a Lua script gave {other:?}"),
                Err(error) => Err(error.context("cannot load a Lua script")),
            }
        };
        let scripts = [
            load(CHASE)?,
            load(TRANSFER)?,
            load(BURN)?,
            load(SCORE)?,
            load(PUSH)?,
            load(TAKE)?,
            load(FINISH)?,
        ];
        Ok(Self { socket, tags: VecDeque::new(), scripts })
    }

    #[inline]
    pub(crate) fn submit(
        &mut self,
        data: Data,
        operation @ Operation { work, key, other, .. }: Operation,
        tag: u64,
    ) {
        let (out, [chase, transfer, burn, score, push, take, _]) =
            (&mut self.socket.unsent, &self.scripts);
        let (mut room, mut digits) = ([0; _], itoa::Buffer::new());
        let (name, set) = (data.key(key, &mut room), board::TABLE.as_bytes());
        match work {
            Work::Get => command(out, &[b"GET", name]),
            Work::Put(number) => {
                command(out, &[b"SET", name, data.value(key, number, &mut [0; _])])
            }
            Work::Chase(reads) => {
                command(out, &[b"EVALSHA", chase, b"1", name, digits.format(reads).as_bytes()]);
            }
            Work::NativeChase(reads) => {
                command(out, &[b"CHASE", name, digits.format(reads).as_bytes()]);
            }
            Work::Transfer => {
                command(
                    out,
                    &[b"EVALSHA", transfer, b"2", name, data.key(other, &mut [0; _]), b"1"],
                );
            }
            Work::Burn { rounds, .. } => {
                command(out, &[b"EVALSHA", burn, b"1", name, digits.format(rounds).as_bytes()]);
            }
            Work::Enter | Work::Score | Work::Rank => {
                let ((points, player), room) = (data.entry(operation), &mut [0; _]);
                let (points, player) =
                    (digits.format(points).as_bytes(), board::name(player, room).as_bytes());
                match data.shape {
                    Shape::Sorted => command(out, &[b"ZADD", set, points, player]),
                    _ => command(out, &[b"EVALSHA", score, b"1", set, points, player]),
                }
            }
            Work::Top(rows) => {
                command(out, &[b"ZRANGE", set, b"0", digits.format(rows - 1).as_bytes(), b"REV"])
            }
            Work::Page(rows) => {
                let (least, mut more) =
                    (digits.format(Data::score_at(key)).as_bytes(), itoa::Buffer::new());
                let rows = more.format(rows).as_bytes();
                command(out, &[b"ZRANGE", set, least, b"+inf", b"BYSCORE", b"LIMIT", b"0", rows]);
            }
            Work::Job(Step::Load | Step::Push) => {
                command(
                    out,
                    &[b"EVALSHA", push, b"3", b"ids", b"jobs", b"ready", PAYLOAD, b"0", b"5"],
                );
            }
            Work::Job(Step::Take | Step::Drain) => {
                let lease = digits.format(LEASE_MS).as_bytes();
                command(
                    out,
                    &[b"EVALSHA", take, b"4", b"jobs", b"ready", b"timed", b"dead", lease],
                );
            }
            Work::Job(Step::Await) => {
                command(out, &[b"BLPOP", LIST.as_bytes(), digits.format(WAIT_S).as_bytes()]);
            }
            Work::Job(Step::Offer) => command(out, &[b"RPUSH", LIST.as_bytes(), PAYLOAD]),
            Work::Job(Step::Finish) => unreachable!("it follows a take"),
            Work::Order => unreachable!("only Splinter is given that"),
        }
        self.tags.push_back(tag);
    }

    /// Finishes the job that a take has given.
    pub(crate) fn finish(&mut self, receipt: &[u8], tag: u64) {
        let words = [b"EVALSHA", &self.scripts[6][..], b"2", b"jobs", b"timed", receipt];
        command(&mut self.socket.unsent, &words);
        self.tags.push_back(tag);
    }

    /// The reply to the oldest request, with its tag, once it has come.
    #[inline]
    pub(crate) fn next_reply(&mut self) -> Option<(u64, Reply)> {
        let reply = self.socket.take(take_reply)?;
        Some((self.tags.pop_front()?, reply))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_taken_only_once_it_is_whole_and_may_hold_line_ends() {
        let whole = b"$4\r\na\r\nb\r\n+OK\r\n";
        for len in 0..10 {
            let mut part = &whole[..len];
            assert_eq!((take_reply(&mut part).unwrap(), part.len()), (None, len));
        }
        let mut bytes = &whole[..];
        assert_eq!(take_reply(&mut bytes).unwrap(), Some(Reply::value(b"a\r\nb")));
        assert_eq!((take_reply(&mut bytes).unwrap(), bytes.len()), (Some(Reply::Done), 0));
    }

    #[test]
    fn an_error_an_absent_key_or_another_status_ends_the_run() {
        for reply in ["-ERR no\r\n", "$-1\r\n", "+QUEUED\r\n"] {
            let error = take_reply(&mut reply.as_bytes()).unwrap_err().to_string();
            assert!(error.ends_with(reply.trim()), "{error}");
        }
    }
}
