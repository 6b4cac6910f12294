//! Installing an extension. A polled client gives no commands, so this speaks the protocol itself.

use splinter_net::{Link, Readiness, Stream};
use splinter_wire::control::{Command, Replace};
use splinter_wire::request::{Control, Hello, MAGIC, Open};
use splinter_wire::{CallId, Hints, PROTOCOL, Reply, Route, SessionId};

pub(crate) struct Installer {
    stream: Stream,
    artifact: &'static [u8],
}

fn route(call: u64) -> Route {
    Route { session: SessionId(1), call: CallId(call), step: 0 }
}

impl Installer {
    /// Begins on a link that no fault will strike.
    pub(crate) fn new(link: Box<dyn Link>, artifact: &'static [u8]) -> Self {
        let mut stream = Stream::new(link, 1 << 20);
        let (oldest, newest) = (PROTOCOL, PROTOCOL);
        let hello = Hello { magic: MAGIC, oldest, newest, capabilities: 0, abis: 0, target: "" };
        stream.outbox.push(Route::default(), &hello, Hints::NONE);
        stream.outbox.push(route(1), &Open { tenant: "", token: "" }, Hints::NONE);
        Self { stream, artifact }
    }

    /// Sends and reads what it can, and tells whether the extension has just been installed.
    pub(crate) fn step(&mut self) -> bool {
        let stream = &mut self.stream;
        stream.handle(Readiness { readable: true, writable: true, ending: false });
        stream.flush().and_then(|_| stream.receive()).expect("there are no faults yet");
        let (mut position, mut is_installed) = (stream.inbox.position(), false);
        while let Ok(Some(envelope)) = stream.inbox.next(&mut position) {
            match Reply::decode(&envelope).expect("replies are well formed").0 {
                Reply::Failure(failure) => panic!("cannot install the extension: {failure}"),
                Reply::Opened(_) => {
                    let install = Command::Install { source: None, replace: Replace::Never };
                    let command = &serde_json::to_vec(&install).expect("a command is plain data");
                    let control = Control { command, attachment: self.artifact };
                    stream.outbox.push(route(2), &control, Hints::NONE);
                }
                reply => is_installed |= matches!(reply, Reply::Control(_)),
            }
        }
        stream.inbox.consume(position);
        is_installed
    }
}
