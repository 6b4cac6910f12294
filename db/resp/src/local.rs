//! Parsing the commands that concern a connection rather than data. Client libraries send most of
//! them by themselves.

use crate::Protocol;
use crate::arguments::{Arguments, is, number, wrong_arity};
use crate::parser::integer;
use crate::writer::excerpt;

pub(crate) const NAME_BYTES_MAX: usize = 256;

/// A tenant and a token.
pub(crate) type Credentials<'a> = (&'a [u8], &'a [u8]);

/// What `HELLO` changes, once its credentials have been accepted.
#[derive(Clone, Debug, Default)]
pub(crate) struct Hello {
    pub(crate) protocol: Option<Protocol>,
    pub(crate) name: Option<Box<[u8]>>,
}

pub(crate) enum Local<'a> {
    Auth(Credentials<'a>),
    Hello(Hello, Option<Credentials<'a>>),
    Quit,
    Pong,
    Ok,
    SetName(Box<[u8]>),
    GetName,
    Id,
    Config(Arguments<'a>),
    CommandCount,
    CommandList,
    CommandDocs(Arguments<'a>),
    Reset,
}

fn name(word: &[u8]) -> Result<Box<[u8]>, String> {
    if word.len() > NAME_BYTES_MAX {
        return Err(format!("ERR a client's name has at most {NAME_BYTES_MAX} bytes"));
    }
    if !word.iter().all(u8::is_ascii_graphic) {
        return Err(
            "ERR Client names cannot contain spaces, newlines or special characters.".into()
        );
    }
    Ok(word.into())
}

fn unknown_subcommand(word: &[u8], known: &str) -> String {
    format!("ERR unknown subcommand '{}' or wrong number of arguments; {known}", excerpt(word))
}

impl<'a> Local<'a> {
    pub(crate) fn auth(arguments: Arguments<'a>) -> Result<Self, String> {
        match *arguments {
            [token] => Ok(Self::Auth((b"", token))),
            [tenant, token] => Ok(Self::Auth((tenant, token))),
            _ => Err("ERR syntax error".into()),
        }
    }

    pub(crate) fn hello(mut arguments: Arguments<'a>) -> Result<Self, String> {
        let (mut hello, mut credentials) = (Hello::default(), None);
        hello.protocol = match arguments.split_off_first().map(|word| integer(word)) {
            None => None,
            Some(Some(2)) => Some(Protocol::Two),
            Some(Some(3)) => Some(Protocol::Three),
            Some(Some(_)) => Err("NOPROTO unsupported protocol version")?,
            Some(None) => Err("ERR Protocol version is not an integer or out of range")?,
        };
        loop {
            match arguments {
                [] => return Ok(Self::Hello(hello, credentials)),
                [option, tenant, token, rest @ ..] if is(option, "auth") => {
                    (credentials, arguments) = (Some((*tenant, *token)), rest);
                }
                [option, word, rest @ ..] if is(option, "setname") => {
                    (hello.name, arguments) = (Some(name(word)?), rest);
                }
                [option, ..] => {
                    Err(format!("ERR Syntax error in HELLO option '{}'", excerpt(option)))?
                }
            }
        }
    }

    pub(crate) fn select(database: &[u8]) -> Result<Self, String> {
        if number(database)? == 0 {
            Ok(Self::Ok)
        } else {
            Err("ERR DB index is out of range".into())
        }
    }

    pub(crate) fn client(arguments: Arguments<'a>) -> Result<Self, String> {
        match *arguments {
            [what, word] if is(what, "setname") => name(word).map(Self::SetName),
            [what] if is(what, "getname") => Ok(Self::GetName),
            [what] if is(what, "id") => Ok(Self::Id),
            [what, field, _] if is(what, "setinfo") => {
                let is_known = is(field, "lib-name") || is(field, "lib-ver");
                let unknown = || format!("ERR Unrecognized option '{}'", excerpt(field));
                is_known.then_some(Self::Ok).ok_or_else(unknown)
            }
            _ => {
                Err(unknown_subcommand(arguments[0], "CLIENT has ID, GETNAME, SETNAME and SETINFO"))
            }
        }
    }

    pub(crate) fn config(arguments: Arguments<'a>) -> Result<Self, String> {
        match arguments {
            [what] if is(what, "get") => Err(wrong_arity("config|get")),
            [what, patterns @ ..] if is(what, "get") => Ok(Self::Config(patterns)),
            _ => Err(unknown_subcommand(arguments[0], "settings change with `splinter config`")),
        }
    }

    pub(crate) fn command(arguments: Arguments<'a>) -> Result<Self, String> {
        match arguments {
            [what] if is(what, "count") => Ok(Self::CommandCount),
            [what] if is(what, "list") => Ok(Self::CommandList),
            [what, names @ ..] if is(what, "docs") => Ok(Self::CommandDocs(names)),
            _ => Err("ERR COMMAND takes COUNT, DOCS or LIST".into()),
        }
    }

    /// Whether its reply is the same whenever it runs, and it changes nothing.
    pub(crate) fn is_constant(&self) -> bool {
        !matches!(
            self,
            Self::Auth(_) | Self::Hello(..) | Self::SetName(_) | Self::Reset | Self::Quit
        )
    }
}
