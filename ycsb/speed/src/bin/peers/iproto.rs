//! A pipelined connection to Tarantool, which calls the procedures of `tarantool.lua`.
//!
//! A message is its length, a map that is its header and a map that is its body, all in MessagePack.
//! Replies may come in any order, so each carries its request's tag.

use std::net::SocketAddr;

use anyhow::{Context, Result, bail};
use rmp::decode::{read_array_len, read_int, read_map_len, read_str_len};
use rmp::encode::{
    write_array_len, write_map_len, write_str, write_str_len, write_u32, write_uint,
};
use splinter_speed::data::{Data, Operation, Shape, Work};

use crate::reply::Reply;
use crate::socket::Socket;

const GREETING_BYTES: usize = 128;

/// Tarantool always gives a length as a marker and 32 bits, and so does this client.
const LENGTH_BYTES: usize = 5;

// The keys of the maps.
const CODE: u64 = 0x00;
const TAG: u64 = 0x01;
const ARGUMENTS: u64 = 0x21;
const PROCEDURE: u64 = 0x22;
const RESULTS: u64 = 0x30;

// The codes of a request and of a reply.
const CALL: u64 = 0x0a;
const SUCCESS: u64 = 0x00;

pub(crate) struct Iproto {
    pub(crate) socket: Socket,
}

impl Iproto {
    pub(crate) fn connect(address: SocketAddr) -> Result<Self> {
        let mut socket = Socket::connect(address)?;
        socket.wait_for(|bytes| Ok(bytes.split_off(..GREETING_BYTES).map(drop)))?;
        Ok(Self { socket })
    }

    #[inline]
    pub(crate) fn submit(
        &mut self,
        data: Data,
        Operation { work, key, other, .. }: Operation,
        tag: u64,
    ) {
        let [get, put] = match data.shape {
            Shape::Accounts => ["get_account", "put_account"],
            _ => ["get_link", "put_link"],
        };
        let out = &mut self.socket.unsent;
        let written = match work {
            Work::Get => call(out, tag, get, &[key], None),
            Work::Put(number) => {
                call(out, tag, put, &[key], Some(data.value(key, number, &mut [0; _])))
            }
            Work::Chase(reads) => call(out, tag, "chase", &[key, reads.into()], None),
            Work::Transfer => call(out, tag, "transfer", &[key, other, 1], None),
            _ => unreachable!("it has no such row"),
        };
        written.expect("a vector takes every write");
    }

    /// A reply that has come, with its tag.
    #[inline]
    pub(crate) fn next_reply(&mut self) -> Option<(u64, Reply)> {
        self.socket.take(take_reply)
    }
}

/// Appends a call, whose arguments are these numbers and then any value.
#[inline]
fn call(
    out: &mut Vec<u8>,
    tag: u64,
    name: &str,
    numbers: &[u64],
    value: Option<&[u8]>,
) -> Result<()> {
    let start = out.len();
    write_u32(out, 0)?;
    write_map_len(out, 2)?;
    for number in [CODE, CALL, TAG, tag] {
        write_uint(out, number)?;
    }
    write_map_len(out, 2)?;
    write_uint(out, PROCEDURE)?;
    write_str(out, name)?;
    write_uint(out, ARGUMENTS)?;
    write_array_len(out, numbers.len() as u32 + u32::from(value.is_some()))?;
    for &number in numbers {
        write_uint(out, number)?;
    }
    if let Some(value) = value {
        write_str_len(out, value.len() as u32)?;
        out.extend_from_slice(value);
    }
    let len = out.len() - start - LENGTH_BYTES;
    Ok(write_u32(&mut &mut out[start..], len as u32)?)
}

/// Takes the first reply, if it is whole.
#[inline]
fn take_reply(bytes: &mut &[u8]) -> Result<Option<(u64, Reply)>> {
    let Some((mut len, mut rest)) = bytes.split_at_checked(LENGTH_BYTES) else { return Ok(None) };
    let Some(mut message) = rest.split_off(..read_int(&mut len)?) else { return Ok(None) };
    *bytes = rest;
    let (mut code, mut tag) = (None, None);
    for _ in 0..read_map_len(&mut message)? {
        match (read_int(&mut message)?, read_int(&mut message)?) {
            (CODE, value) => code = Some(value),
            (TAG, value) => tag = Some(value),
            _ => {}
        }
    }
    let reply = result_in(message).filter(|_| code == Some(SUCCESS));
    let Some(reply) = reply else { bail!("the server answered {}", message.escape_ascii()) };
    Ok(Some((tag.context("a reply has no tag")?, reply)))
}

/// What a body holds, if that is no result, one number or one string.
#[inline]
fn result_in(mut body: &[u8]) -> Option<Reply> {
    let body = &mut body;
    match (read_map_len(body).ok()?, read_int(body).ok()?, read_array_len(body).ok()?) {
        (1, RESULTS, 0) => Some(Reply::Done),
        (1, RESULTS, 1) => read_int(&mut &body[..]).ok().map(Reply::Number).or_else(|| {
            let len = read_str_len(body).ok()?;
            body.get(..len as usize).map(Reply::value)
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A reply with the tag 7.
    fn message(code: &[u8], body: &[u8]) -> Vec<u8> {
        let rest = [b"\x83\x00", code, b"\x01\x07\x05\x50", body].concat();
        [&[0xce, 0, 0, 0, rest.len() as u8], &rest[..]].concat()
    }

    #[test]
    fn a_reply_is_taken_only_once_it_is_whole() {
        for (body, expected) in [
            (&b"\x81\x30\x90"[..], Reply::Done),
            (b"\x81\x30\x91\xcd\x01\x00", Reply::Number(256)),
            (b"\x81\x30\x91\xa2\xff\x00", Reply::value(b"\xff\x00")),
        ] {
            let whole = message(b"\x00", body);
            for len in 0..whole.len() {
                let mut part = &whole[..len];
                assert_eq!((take_reply(&mut part).unwrap(), part.len()), (None, len));
            }
            let mut bytes = &whole[..];
            assert_eq!((take_reply(&mut bytes).unwrap(), bytes.len()), (Some((7, expected)), 0));
        }
    }

    #[test]
    fn an_error_ends_the_run_with_its_text() {
        let refusal = message(b"\xcd\x80\x20", b"\x81\x31\xa7refused");
        let error = take_reply(&mut &refusal[..]).unwrap_err().to_string();
        assert!(error.ends_with("refused"), "{error}");
    }
}
