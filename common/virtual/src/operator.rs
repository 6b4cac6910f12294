//! Giving a command. A polled client gives none, so this speaks the protocol itself.

use splinter_net::{Link, Readiness, Stream};
use splinter_wire::control::{Answer, Command, Replace};
use splinter_wire::request::{Control, Hello, MAGIC, Open};
use splinter_wire::{CallId, Hints, PROTOCOL, Reply, Route, SessionId};

/// One command on a connection of its own.
pub struct Operator {
    stream: Stream,
    command: Vec<u8>,
    attachment: Vec<u8>,
}

fn route(call: u64) -> Route {
    Route { session: SessionId(1), call: CallId(call), step: 0 }
}

impl Operator {
    /// Begins to give `command` in a session of `tenant`, on a server that needs no token.
    pub fn new(link: Box<dyn Link>, tenant: &str, command: &Command) -> Self {
        let mut stream = Stream::new(link, 1 << 20);
        let (oldest, newest) = (PROTOCOL, PROTOCOL);
        let hello = Hello { magic: MAGIC, oldest, newest, capabilities: 0, abis: 0, target: "" };
        stream.outbox.push(Route::default(), &hello, Hints::NONE);
        stream.outbox.push(route(1), &Open { tenant, token: "" }, Hints::NONE);
        Self { stream, command: command.to_json(), attachment: Vec::new() }
    }

    /// The same for the installation of an extension.
    pub fn installing(link: Box<dyn Link>, tenant: &str, artifact: &[u8]) -> Self {
        let install = Command::Install { source: None, replace: Replace::Never };
        Self { attachment: artifact.into(), ..Self::new(link, tenant, &install) }
    }

    /// Sends and reads what it can, and gives the outcome once there is one.
    pub fn step(&mut self) -> Option<Result<Answer, String>> {
        let stream = &mut self.stream;
        stream.handle(Readiness { readable: true, writable: true, ending: false });
        if let Err(error) = stream.flush().and_then(|_| stream.receive()) {
            return Some(Err(error.to_string()));
        }
        let mut position = stream.inbox.position();
        while let Ok(Some(envelope)) = stream.inbox.next(&mut position) {
            match Reply::decode(&envelope).expect("replies are well formed").0 {
                Reply::Failure(failure) => return Some(Err(failure.to_string())),
                Reply::Opened(_) => {
                    let control = Control { command: &self.command, attachment: &self.attachment };
                    stream.outbox.push(route(2), &control, Hints::NONE);
                }
                Reply::Control(reply) => {
                    return Some(Ok(Answer::from_json(reply.answer).expect("so are answers")));
                }
                _ => {}
            }
        }
        stream.inbox.consume(position);
        None
    }
}
