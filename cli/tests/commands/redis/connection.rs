//! The least of a Redis client.

use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use crate::harness::WAIT_MAX;

/// A reply, with the byte that marks its type.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reply {
    Nil,
    Bytes(char, Vec<u8>),
    Items(char, Vec<Reply>),
}

impl Reply {
    #[track_caller]
    pub(crate) fn text(&self) -> String {
        match self {
            Self::Bytes(mark, bytes) if *mark != '-' => String::from_utf8(bytes.clone()).unwrap(),
            other => panic!("{other} is no text"),
        }
    }
}

impl fmt::Display for Reply {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil => write!(formatter, "nil"),
            Self::Bytes('$', bytes) => write!(formatter, "${}", bytes.escape_ascii()),
            Self::Bytes(mark, bytes) => {
                write!(formatter, "{mark}{}", String::from_utf8_lossy(bytes))
            }
            Self::Items(mark, items) => {
                let items: Vec<_> = items.iter().map(Self::to_string).collect();
                write!(formatter, "{mark}[{}]", items.join(" "))
            }
        }
    }
}

pub(crate) struct Connection(BufReader<TcpStream>);

impl Connection {
    pub(crate) fn open(address: &str) -> Self {
        let socket = TcpStream::connect(address).unwrap();
        socket.set_read_timeout(Some(WAIT_MAX)).unwrap();
        socket.set_nodelay(true).unwrap();
        Self(BufReader::new(socket))
    }

    pub(crate) fn socket(&self) -> &TcpStream {
        self.0.get_ref()
    }

    pub(crate) fn send(&mut self, words: &[&str]) {
        let bulks: String =
            words.iter().map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
        self.socket().write_all(format!("*{}\r\n{bulks}", words.len()).as_bytes()).unwrap();
    }

    pub(crate) fn receive(&mut self) -> Reply {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        let (mark, rest) = line.strip_suffix("\r\n").expect("a whole line comes").split_at(1);
        match (mark.parse().unwrap(), rest.parse::<usize>()) {
            ('$', Err(_)) => Reply::Nil,
            (mark @ ('$' | '='), Ok(len)) => {
                let mut bytes = vec![0; len + 2];
                self.0.read_exact(&mut bytes).unwrap();
                assert_eq!(bytes.split_off(len), b"\r\n");
                Reply::Bytes(mark, bytes)
            }
            (mark @ ('*' | '%' | '~'), Ok(len)) => {
                let count = if mark == '%' { 2 * len } else { len };
                Reply::Items(mark, (0..count).map(|_| self.receive()).collect())
            }
            (mark, _) => Reply::Bytes(mark, rest.into()),
        }
    }

    pub(crate) fn ask(&mut self, words: &[&str]) -> Reply {
        self.send(words);
        self.receive()
    }
}
