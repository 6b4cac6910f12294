//! Commands, through a blocking client.

use splinter_client::control::{Answer, Command, Stats};
use splinter_client::{Result, blocking};
use splinter_wire::Rights;

/// A token that has just been made.
#[derive(Clone, Debug)]
pub struct Credential {
    /// Its public id.
    pub id: String,
    /// What a client presents.
    pub secret: String,
}

impl From<Answer> for Credential {
    fn from(answer: Answer) -> Self {
        match answer {
            Answer::Token { token, secret } => Self { id: token.id, secret },
            other => panic!("{other:?} is no token"),
        }
    }
}

/// What the command line does with a client.
pub trait Admin {
    /// Gives a command, and waits for its answer.
    fn command(&self, command: Command) -> Result<Answer>;

    /// What the server shows this session.
    fn stats(&self) -> Stats {
        match self.command(Command::Stats).unwrap() {
            Answer::Stats(stats) => stats,
            other => panic!("{other:?} are no statistics"),
        }
    }

    /// Adds a tenant, and returns its first token.
    fn add_tenant(&self, name: &str) -> Credential {
        self.command(Command::AddTenant { name: name.into() }).unwrap().into()
    }

    /// Adds a token to the session's tenant.
    fn add_token(&self, rights: Rights) -> Credential {
        self.command(Command::AddToken { rights, label: String::new() }).unwrap().into()
    }
}

impl Admin for blocking::Client {
    fn command(&self, command: Command) -> Result<Answer> {
        pollster::block_on(self.as_async().control(&command, &[]))
    }
}
