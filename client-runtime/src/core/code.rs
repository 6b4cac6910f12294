//! Which code this client has for each extension, and getting what it lacks.
//!
//! The client asks the server which artifact is installed, looks for that hash among the embedded
//! ones, and only then fetches it, which mostly gives a copy with no source and another hash. What
//! it knows may go out of date, which is safe: every fetch and commit names the code, and the server
//! refuses code that is no longer installed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hashbrown::HashMap;
use splinter_artifact::{Artifact, Hash, Manifest};
use splinter_net::Link;
use splinter_sandbox::{HAS_MODULES, Library, TARGET};
use splinter_wire::control::{Answer, Command};
use splinter_wire::request;
use splinter_wire::{CallId, ErrorKind, Rights, SessionId};

use crate::outcome::Output;
use crate::{Error, Result};

/// How long an extension that could not be loaded stays on the server before another try.
const REFUSAL_NS: u64 = 10_000_000_000;

/// What the application allows.
pub(crate) struct CodePolicy {
    pub(crate) embedded: Vec<Artifact>,
    /// By default code is fetched only over a private link.
    pub(crate) fetch: Option<bool>,
    pub(crate) threads: usize,
}

/// A loaded extension.
pub(super) struct Code {
    library: Arc<Library>,
    /// The hash by which the server knows it.
    hash: Hash,
    /// For each function, the recent compute of a call on this client.
    usual_ns: Arc<[AtomicU64]>,
}

/// One function of a loaded extension.
pub(super) struct Function {
    pub(super) library: Arc<Library>,
    pub(super) number: u32,
    hash: Hash,
    usual_ns: Arc<[AtomicU64]>,
}

impl Code {
    fn load(artifact: Artifact, hash: Hash) -> Result<Self> {
        if artifact.client_hash().is_none() {
            return Err(cannot_run("it has no separate build for clients; install it again"));
        }
        // A fork must not catch that thread with a lock.
        splinter_sandbox::BEFORE_COMPILING.get_or_init(|| crate::forks::begin_work_after_forks);
        let library = Library::load(artifact).map_err(cannot_run)?;
        let functions = library.artifact().manifest().functions.iter();
        Ok(Self { usual_ns: functions.map(|_| AtomicU64::new(0)).collect(), library, hash })
    }

    /// The function of this name, if a session with these rights may run it on a client.
    pub(super) fn runnable(&self, name: &str, rights: Rights) -> Option<Function> {
        let functions = &self.library.artifact().manifest().functions;
        let (number, signature) =
            (0..).zip(functions).find(|(_, function)| function.name == name)?;
        let allowed =
            !signature.server_only && rights.allow(Rights::to_run_on_client(signature.read_only));
        allowed.then(|| Function {
            library: self.library.clone(),
            number,
            hash: self.hash,
            usual_ns: self.usual_ns.clone(),
        })
    }
}

impl Function {
    /// How a fetch or a commit names this code.
    pub(super) fn code<'a>(&self, function: &'a [u8]) -> request::Code<'a> {
        request::Code { function, hash: self.hash.short().to_be_bytes() }
    }

    pub(super) fn usual_ns(&self) -> u64 {
        self.usual_ns[self.number as usize].load(Relaxed)
    }

    pub(super) fn record(&self, compute_ns: u64) {
        self.usual_ns[self.number as usize].store(self.usual_ns().midpoint(compute_ns), Relaxed);
    }
}

enum Known {
    /// These calls wait for it.
    Coming(Vec<CallId>),
    Loaded(Code),
    Refused {
        until_ns: u64,
    },
}

pub(super) enum Availability<'a> {
    Loaded(&'a Code),
    Refused,
    Unknown,
}

/// What follows from an answer about an extension.
pub(super) enum NextStep {
    /// The server must be asked this.
    Ask(Command),
    /// These calls have waited for the code, and go on here if it has come.
    Resume { calls: Vec<CallId>, has_come: bool },
}

pub(super) struct Extensions {
    policy: CodePolicy,
    known: HashMap<SessionId, HashMap<Box<str>, Known>>,
    has_refusals: bool,
    may_fetch: bool,
    /// Why the server's code cannot run here, if it is for another target.
    mismatch: Option<Box<str>>,
}

impl Extensions {
    pub(super) fn new(policy: CodePolicy) -> Self {
        Self {
            policy,
            known: HashMap::new(),
            has_refusals: false,
            may_fetch: false,
            mismatch: None,
        }
    }

    pub(super) fn handle_link(&mut self, link: &dyn Link) {
        self.may_fetch = self.policy.fetch.unwrap_or_else(|| link.is_private());
    }

    /// Takes the target of the server that has just answered, which may differ from the last one's.
    pub(super) fn handle_welcome(&mut self, target: &str) {
        let mismatch = (target != TARGET).then(|| {
            format!("the server's code is for {target:.64}, and the client runs on {TARGET}").into()
        });
        if let Some(why) = mismatch.as_ref().filter(|_| mismatch != self.mismatch) {
            tracing::info!("every call of native code stays on the server, since {why}");
        }
        if std::mem::replace(&mut self.mismatch, mismatch) != self.mismatch {
            self.known
                .values_mut()
                .for_each(|known| known.retain(|_, it| matches!(it, Known::Coming(_))));
        }
    }

    /// Why no native code can run here, if this client and its server have different targets.
    #[inline]
    pub(super) fn mismatch(&self) -> Option<&str> {
        self.mismatch.as_deref()
    }

    /// Why an extension of the server's cannot run here, if its manifest shows that.
    fn obstacle(&self, manifest: &Manifest) -> Option<String> {
        match self.mismatch().filter(|_| !manifest.is_module()) {
            Some(why) => Some(why.into()),
            None => Library::check(manifest).err().map(|it| it.to_string()),
        }
    }

    pub(super) fn threads(&self) -> usize {
        self.policy.threads
    }

    /// Whether any call could ever run here.
    #[inline]
    pub(super) fn runs_any(&self) -> bool {
        self.policy.threads > 0
            && (HAS_MODULES || self.mismatch.is_none())
            && (self.may_fetch || !self.policy.embedded.is_empty())
    }

    #[inline]
    pub(super) fn has_refusals(&self) -> bool {
        self.has_refusals
    }

    pub(super) fn is_refused(&self, session: SessionId, name: &str, now_ns: u64) -> bool {
        matches!(self.find(session, name, now_ns), Availability::Refused)
    }

    pub(super) fn is_coming(&self, session: SessionId, name: &str) -> bool {
        matches!(self.known.get(&session).and_then(|known| known.get(name)), Some(Known::Coming(_)))
    }

    pub(super) fn find(&self, session: SessionId, name: &str, now_ns: u64) -> Availability<'_> {
        match self.known.get(&session).and_then(|known| known.get(name)) {
            Some(Known::Loaded(code)) => Availability::Loaded(code),
            Some(Known::Refused { until_ns }) if now_ns < *until_ns => Availability::Refused,
            _ => Availability::Unknown,
        }
    }

    /// The code with this hash, which the server says is installed under this name.
    pub(super) fn find_version(
        &mut self,
        session: SessionId,
        name: &str,
        hash: [u8; 32],
    ) -> Option<&Code> {
        let (known, hash) = (self.known.entry(session).or_default(), Hash(hash));
        let is_wanted = |artifact: &Artifact| artifact.hashes_for_clients().any(|its| its == hash);
        match known.get(name) {
            Some(Known::Loaded(code)) if is_wanted(code.library.artifact()) => {}
            Some(Known::Coming(_) | Known::Refused { .. }) => return None,
            _ => {
                known.remove(name);
                let artifact = self.policy.embedded.iter().find(|artifact| is_wanted(artifact))?;
                known.insert(name.into(), Known::Loaded(Code::load(artifact.clone(), hash).ok()?));
            }
        }
        match known.get(name) {
            Some(Known::Loaded(code)) => Some(code),
            _ => None,
        }
    }

    /// Forgets a library that the server has called stale.
    pub(super) fn forget(&mut self, session: SessionId, library: &Arc<Library>) {
        let name = library.artifact().manifest().name.as_str();
        if let Some(known) = self.known.get_mut(&session)
            && matches!(known.get(name), Some(Known::Loaded(code)) if Arc::ptr_eq(&code.library, library))
        {
            known.remove(name);
        }
    }

    pub(super) fn forget_session(&mut self, session: SessionId) {
        self.known.remove(&session);
    }

    /// Has `call` wait for an extension's code. Returns what to ask the server, if nobody has yet.
    pub(super) fn await_code(
        &mut self,
        session: SessionId,
        name: &str,
        call: CallId,
    ) -> Option<Command> {
        let known = self.known.entry(session).or_default();
        if let Some(Known::Coming(waiting)) = known.get_mut(name) {
            waiting.push(call);
            return None;
        }
        known.insert(name.into(), Known::Coming(vec![call]));
        Some(Command::ListExtensions { name: Some(name.into()) })
    }

    /// Takes the answer to either question about an extension.
    pub(super) fn handle_answer(
        &mut self,
        session: SessionId,
        name: &str,
        output: Result<Output>,
        now_ns: u64,
    ) -> NextStep {
        let code = match output {
            Ok(Output::Answer(answer, attachment)) => match *answer {
                Answer::Extensions { extensions }
                    if let [only] = &*extensions
                        && let Some(why) = self.obstacle(&only.manifest) =>
                {
                    Err(cannot_run(why))
                }
                Answer::Extensions { extensions } if extensions.len() == 1 => {
                    match self.policy.load_embedded(&extensions[0].hash) {
                        Some(loaded) => loaded,
                        None if self.may_fetch => {
                            return NextStep::Ask(Command::FetchExtension { name: name.into() });
                        }
                        None => Err(cannot_run("it is not embedded, and may not be fetched")),
                    }
                }
                Answer::Done if self.may_fetch => {
                    Artifact::parse(attachment).map_err(cannot_run).and_then(|artifact| {
                        let hash = artifact.hash();
                        Code::load(artifact, hash)
                    })
                }
                _ => Err(Error::unexpected_reply()),
            },
            Ok(_) => Err(Error::unexpected_reply()),
            Err(error) => Err(error),
        };
        let has_come = code.is_ok();
        NextStep::Resume { calls: self.settle(session, name, code, now_ns), has_come }
    }

    /// Keeps what has become of an extension's code, and returns the calls that waited for it.
    fn settle(
        &mut self,
        session: SessionId,
        name: &str,
        code: Result<Code>,
        now_ns: u64,
    ) -> Vec<CallId> {
        let Some(known) = self.known.get_mut(&session) else { return Vec::new() };
        let Some(Known::Coming(waiting)) = known.remove(name) else { return Vec::new() };
        match code {
            Ok(code) => _ = known.insert(name.into(), Known::Loaded(code)),
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                // A mismatch has been logged already.
                if self.mismatch.as_deref() != Some(error.message()) {
                    tracing::warn!("calls of the extension {name:?} stay on the server: {error}");
                }
                known.insert(name.into(), Known::Refused { until_ns: now_ns + REFUSAL_NS });
                self.has_refusals = true;
            }
            // The server will give these calls the right error, or run them.
            Err(_) => {}
        }
        waiting
    }
}

impl CodePolicy {
    fn load_embedded(&self, hash: &str) -> Option<Result<Code>> {
        let artifact = self.embedded.iter().find(|artifact| artifact.hash().to_string() == hash)?;
        Some(Code::load(artifact.clone(), artifact.hash()))
    }
}

fn cannot_run(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unsupported, cause)
}
