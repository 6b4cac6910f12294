//! A real etcd, through the JSON gateway of its third API. One thread watches and one swaps.

use std::io::{self, BufRead, BufReader, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;
use serde_json::{Value, json};
use splinter_net::tls;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::{Agent, Body, Timeout};

use super::etcd::{Etcd, Item, News, Swap, Swapped};
use crate::hosts::{host_of, is_loopback_host};

const CONNECT_TIME: Duration = Duration::from_secs(2);
const ANSWER_TIME: Duration = Duration::from_secs(4);
const LOAD_TIME: Duration = Duration::from_secs(60);

/// A watch is renewed this often, since one whose etcd has vanished looks like a quiet one.
const WATCH_TIME: Duration = Duration::from_secs(5);
const RETRY_TIME: Duration = Duration::from_millis(250);

const QUEUE_MAX: usize = 1024;

/// The most keys that are read at a time.
const PAGE_KEYS_MAX: usize = 512;

/// The status for gRPC's "resource exhausted": a full database, or a reply that is too long.
const EXHAUSTED: u16 = 429;

/// The statuses with which etcd turns a request away before it has any effect.
const REFUSALS: [u16; 5] = [400, 401, 403, 404, 412];

/// Each time that a server has written this much, it has etcd drop what is older than the last time.
const HISTORY_BYTES: usize = 2 << 20;

/// About what a revision of a key takes in etcd, beside its value.
const REVISION_BYTES: usize = 256;

/// How to reach an etcd.
#[derive(Clone, Default)]
pub struct EtcdOptions {
    /// Its members' client URLs.
    pub urls: Vec<String>,
    /// What the cluster's keys begin with.
    pub prefix: String,
    /// The authorities to trust in place of the system's, in PEM.
    pub authorities: Option<Vec<u8>>,
    /// A client's certificate chain and its key, in PEM.
    pub identity: Option<[Vec<u8>; 2]>,
    /// A user's name and password.
    pub login: Option<[String; 2]>,
}

impl EtcdOptions {
    fn tls(&self) -> io::Result<TlsConfig> {
        let convert = |pem: Option<&[u8]>| -> io::Result<Vec<_>> {
            Ok(tls::authorities(pem)?
                .iter()
                .map(|der| Certificate::from_der(der).to_owned())
                .collect())
        };
        let identity = |[chain, key]: &[Vec<u8>; 2]| {
            // This checks that the two belong together.
            tls::Acceptor::new(chain, key)?;
            let key = PrivateKey::from_pem(tls::without_bom(key)).map_err(io::Error::other)?;
            io::Result::Ok(ClientCert::new_with_certs(&convert(Some(chain))?, key))
        };
        Ok(TlsConfig::builder()
            .unversioned_rustls_crypto_provider(tls::provider())
            .root_certs(RootCerts::new_with_certs(&convert(self.authorities.as_deref())?))
            .client_cert(self.identity.as_ref().map(identity).transpose()?)
            .build())
    }

    /// The first URL by which the cluster's secret would cross a network in the clear.
    pub(crate) fn unencrypted_url(&self) -> Option<&str> {
        self.urls.iter().map(String::as_str).find(|url| {
            let authority = url.strip_prefix("http://").and_then(|rest| rest.split('/').next());
            authority.is_some_and(|authority| !is_loopback_host(host_of(authority)))
        })
    }

    fn check_urls(&self) -> io::Result<()> {
        let has_tls = self.authorities.is_some() || self.identity.is_some();
        let fault = self.urls.iter().find_map(|url| match url.split_once("://") {
            _ if url.contains('@') => Some("a URL must hold no user or password".into()),
            Some(("http", _)) if has_tls => {
                Some(format!("{url:?} would not use the TLS files; write https://"))
            }
            Some(("http" | "https", _)) if url.parse::<ureq::http::Uri>().is_ok() => None,
            _ => Some(format!("{url:?} is no URL such as \"http://127.0.0.1:2379\"")),
        });
        let fault = fault.or(self.urls.is_empty().then(|| "no URL is given".into()));
        fault.map_or(Ok(()), |fault: String| Err(io::Error::new(ErrorKind::InvalidInput, fault)))
    }
}

/// A request that failed, and whether it is known to have had no effect.
struct Fault(String, bool);

impl From<Fault> for Swapped {
    fn from(Fault(why, is_void): Fault) -> Self {
        if is_void { Self::Refused(why) } else { Self::Unknown(why) }
    }
}

fn garbled(cause: impl std::fmt::Display) -> Fault {
    Fault(format!("etcd's answer is unreadable: {cause}"), false)
}

fn is_unsent(error: &ureq::Error) -> bool {
    use ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable};
    use ureq::Error::{ConnectionFailed, HostNotFound, Io};
    match error {
        Io(error) => {
            matches!(error.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable)
        }
        ureq::Error::Timeout(step) => matches!(step, Timeout::Resolve | Timeout::Connect),
        _ => matches!(error, HostNotFound | ConnectionFailed),
    }
}

/// The gateway writes large numbers as text, and leaves zeros out.
fn number(value: &Value) -> i64 {
    value.as_str().and_then(|text| text.parse().ok()).or(value.as_i64()).unwrap_or(0)
}

fn bytes(value: &Value) -> Result<Vec<u8>, Fault> {
    BASE64_STANDARD.decode(value.as_str().unwrap_or("")).map_err(garbled)
}

struct Session {
    agent: Agent,
    options: EtcdOptions,
    /// Counts the members that have been given up.
    turn: AtomicUsize,
    token: Mutex<Option<String>>,
}

impl Session {
    fn url(&self) -> &str {
        &self.options.urls[self.turn.load(Relaxed) % self.options.urls.len()]
    }

    /// Asks the members in turn, until one may have had the request. Gives the status and the body.
    fn send(
        &self,
        path: &str,
        body: &Value,
        token: Option<&str>,
        time: Duration,
    ) -> Result<(u16, Body), Fault> {
        let mut untried = self.options.urls.len();
        loop {
            let url = self.url();
            let request = self.agent.post(format!("{}/v3/{path}", url.trim_end_matches('/')));
            // A member that is cut off from the others then says so.
            let request = request.header("Grpc-Metadata-hasleader", "true");
            let request =
                token.into_iter().fold(request, |it, token| it.header("Authorization", token));
            let error =
                match request.config().timeout_recv_body(Some(time)).build().send(body.to_string())
                {
                    Ok(response) => return Ok((response.status().as_u16(), response.into_body())),
                    Err(error) => error,
                };
            self.turn.fetch_add(1, Relaxed);
            untried -= 1;
            if untried == 0 || !is_unsent(&error) {
                return Err(Fault(
                    format!("cannot reach etcd at {url}: {error}"),
                    is_unsent(&error),
                ));
            }
        }
    }

    fn accept(&self, (status, mut body): (u16, Body)) -> Result<Body, Fault> {
        if status == 200 {
            return Ok(body);
        }
        let text = body.read_to_string().unwrap_or_default();
        let said: Value = serde_json::from_str(&text).unwrap_or_default();
        let why =
            said["message"].as_str().or(said["error"]["message"].as_str()).unwrap_or(text.trim());
        // A transaction that takes etcd past its quota is applied, and then answered with an error.
        let is_void = REFUSALS.contains(&status);
        let fault = Fault(format!("etcd at {} answered {status}: {why:.200}", self.url()), is_void);
        self.turn.fetch_add((status >= 500).into(), Relaxed);
        Err(fault)
    }

    fn log_in(&self) -> Result<Option<String>, Fault> {
        let Some([name, password]) = &self.options.login else { return Ok(None) };
        let request = json!({ "name": name, "password": password });
        let answer = self.send("auth/authenticate", &request, None, ANSWER_TIME);
        let token = match answer.and_then(|it| self.accept(it)).and_then(read) {
            Ok(answer) => answer["token"].as_str().map(String::from),
            // Servers are given their user first, and etcd is told to demand one afterwards.
            Err(Fault(why, _)) if why.contains("authentication is not enabled") => None,
            Err(Fault(why, _)) => return Err(Fault(why, true)),
        };
        self.token.lock().clone_from(&token);
        Ok(token)
    }

    fn post(&self, path: &str, body: &Value, time: Duration) -> Result<Body, Fault> {
        self.accept(self.send_as_user(path, body, time)?)
    }

    fn send_as_user(&self, path: &str, body: &Value, time: Duration) -> Result<(u16, Body), Fault> {
        let token = self.token.lock().clone();
        if token.is_some() {
            // A token lapses, and a change to any user or role can void it.
            match self.send(path, body, token.as_deref(), time)? {
                (status, _) if REFUSALS.contains(&status) => {}
                answer => return Ok(answer),
            }
        }
        self.send(path, body, self.log_in()?.as_deref(), time)
    }

    fn key(&self, key: &str) -> String {
        BASE64_STANDARD.encode(format!("{}/{key}", self.options.prefix))
    }

    /// All keys below the prefix: '0' comes next after '/'.
    fn range(&self) -> Value {
        let end = BASE64_STANDARD.encode(format!("{}0", self.options.prefix));
        json!({ "key": self.key(""), "range_end": end })
    }

    fn item(&self, pair: &Value, is_deleted: bool) -> Result<Item, Fault> {
        let key = bytes(&pair["key"])?;
        let key =
            String::from_utf8_lossy(key.get(self.options.prefix.len() + 1..).unwrap_or(&[])).into();
        Ok(Item {
            key,
            value: (!is_deleted).then_some(bytes(&pair["value"])?),
            revision: number(&pair["mod_revision"]),
        })
    }

    /// Reads all keys as of one revision, a page at a time.
    fn load(&self) -> Result<(i64, Vec<Item>), Fault> {
        let (mut request, mut page_keys) = (self.range(), PAGE_KEYS_MAX);
        let (mut first_revision, mut items) = (None, Vec::new());
        loop {
            request["limit"] = page_keys.to_string().into();
            let page = match self.send_as_user("kv/range", &request, LOAD_TIME)? {
                // Before 3.4.17 the gateway passes on no reply of more than 4 MiB.
                (EXHAUSTED, _) if page_keys > 1 => {
                    page_keys /= 2;
                    continue;
                }
                answer => read(self.accept(answer)?)?,
            };
            let revision = *first_revision.get_or_insert(number(&page["header"]["revision"]));
            if revision <= 0 {
                return Err(garbled("it has no revision"));
            }
            let pairs = page["kvs"].as_array().map_or(&[][..], Vec::as_slice);
            for pair in pairs {
                items.push(self.item(pair, false)?);
            }
            let Some(last) = pairs.last().filter(|_| page["more"] == true) else {
                return Ok((revision, items));
            };
            request["key"] =
                BASE64_STANDARD.encode([bytes(&last["key"])?, vec![0]].concat()).into();
            request["revision"] = revision.to_string().into();
        }
    }

    /// Passes changes on for a while. Gives the revision reached, or none if all must be read anew.
    fn watch(&self, mut revision: i64, tell: &impl Fn(News) -> bool) -> Result<Option<i64>, Fault> {
        let mut request = self.range();
        request["start_revision"] = (revision + 1).to_string().into();
        let body = self.post("watch", &json!({ "create_request": request }), WATCH_TIME)?;
        let mut is_created = false;
        for line in BufReader::new(body.into_reader()).lines() {
            let line = match line.map_err(ureq::Error::from) {
                Ok(line) => line,
                Err(ureq::Error::Timeout(_)) if is_created => return Ok(Some(revision)),
                Err(error) => {
                    return Err(Fault(format!("the watch of etcd broke off: {error}"), true));
                }
            };
            let result = &serde_json::from_str::<Value>(&line).map_err(garbled)?["result"];
            // It was compacted or refused, or etcd has lost what it once had.
            if result["canceled"] == true || number(&result["header"]["revision"]) < revision {
                break;
            }
            is_created = true;
            let events = result["events"].as_array().into_iter().flatten();
            let items = events.map(|event| self.item(&event["kv"], event["type"] == "DELETE"));
            let items = items.collect::<Result<Vec<_>, _>>()?;
            revision = items.last().map_or(revision, |item| item.revision);
            if !items.is_empty() && !tell(News::Changed(items)) {
                break;
            }
        }
        Ok(None)
    }

    /// Goes on until `tell` fails, or nobody else holds the session.
    fn follow(self: Arc<Self>, tell: &impl Fn(News) -> bool) {
        let mut reached = None;
        while Arc::strong_count(&self) > 1 {
            let step = match reached {
                Some(revision) => self.watch(revision, tell),
                None => self
                    .load()
                    .map(|(revision, items)| tell(News::All(revision, items)).then_some(revision)),
            };
            reached = step.unwrap_or_else(|Fault(why, _)| {
                tell(News::Trouble(why));
                None
            });
            if reached.is_none() {
                thread::sleep(RETRY_TIME);
            }
        }
    }

    fn swap(&self, Swap { conditions, writes }: &Swap) -> Result<Swapped, Fault> {
        let compare = conditions.iter().map(|(key, revision)| {
            json!({ "key": self.key(key), "target": "MOD", "result": "EQUAL", "mod_revision": revision.to_string() })
        });
        let success = writes.iter().map(|(key, value)| match value {
            Some(value) => json!({ "request_put": { "key": self.key(key), "value": BASE64_STANDARD.encode(value) } }),
            None => json!({ "request_delete_range": { "key": self.key(key) } }),
        });
        let request =
            json!({ "compare": Vec::from_iter(compare), "success": Vec::from_iter(success) });
        let answer = read(self.post("kv/txn", &request, ANSWER_TIME)?)?;
        let revision = number(&answer["header"]["revision"]);
        Ok(if answer["succeeded"] == true { Swapped::Done(revision) } else { Swapped::Conflict })
    }
}

/// Keeps the history that a server's swaps leave in etcd short. By default etcd keeps it all, until
/// it is full.
#[derive(Default)]
struct Compactor {
    /// A revision that this server made, and how much it has written since.
    since: Option<i64>,
    written_bytes: usize,
}

impl Compactor {
    fn note(&mut self, session: &Session, swap: &Swap, revision: i64) {
        let values = swap.writes.iter().map(|(_, value)| value.as_ref().map_or(0, Vec::len));
        self.written_bytes += values.map(|bytes| bytes + REVISION_BYTES).sum::<usize>();
        let since = *self.since.get_or_insert(revision);
        if self.written_bytes < HISTORY_BYTES {
            return;
        }
        *self = Self { since: Some(revision), written_bytes: 0 };
        // An etcd that was started afresh counts its revisions from 1 again.
        let request = json!({ "revision": since.min(revision).to_string() });
        if let Err(Fault(why, _)) = session.post("kv/compaction", &request, ANSWER_TIME)
            && !why.contains("has been compacted")
        {
            tracing::warn!(
                "cannot compact etcd's history, so give it --auto-compaction-retention: {why}"
            );
        }
    }
}

fn read(body: Body) -> Result<Value, Fault> {
    serde_json::from_reader(BufReader::new(body.into_reader())).map_err(garbled)
}

/// The way to the thread that swaps, and the way back from both threads.
type Queues = (Sender<(u64, Swap)>, Receiver<News>);

/// Its threads end soon after it is dropped.
pub(crate) struct Gateway {
    session: Arc<Session>,
    queues: Option<Queues>,
    refused: Vec<u64>,
}

impl Gateway {
    /// Checks the options, and reaches nothing yet.
    pub(crate) fn new(options: &EtcdOptions) -> io::Result<Self> {
        options.check_urls()?;
        // A connection that was kept might be dead, and would leave a swap's outcome unknown.
        let config = Agent::config_builder()
            .tls_config(options.tls()?)
            .proxy(None)
            .max_redirects(0)
            .max_idle_connections(0)
            .http_status_as_error(false)
            .timeout_resolve(Some(CONNECT_TIME))
            .timeout_connect(Some(CONNECT_TIME))
            .timeout_per_write(Some(ANSWER_TIME))
            .timeout_recv_response(Some(ANSWER_TIME));
        let (agent, turn, token) = (config.build().new_agent(), 0.into(), None.into());
        let session = Arc::new(Session { agent, options: options.clone(), turn, token });
        Ok(Self { session, queues: None, refused: Vec::new() })
    }
}

impl Etcd for Gateway {
    fn start(&mut self, waker: Waker) -> io::Result<()> {
        let ((swaps, waiting), (sender, news)) = (
            crossbeam_channel::bounded::<(u64, Swap)>(QUEUE_MAX),
            crossbeam_channel::bounded(QUEUE_MAX),
        );
        let tell = move |news| sender.send(news).inspect(|()| waker.wake_by_ref()).is_ok();
        let (session, tell_of_swaps) = (self.session.clone(), tell.clone());
        thread::Builder::new().name("splinter-swap".into()).spawn(move || {
            let mut compactor = Compactor::default();
            waiting.iter().all(|(number, swap)| {
                let outcome = session.swap(&swap).unwrap_or_else(Swapped::from);
                let is_heard = tell_of_swaps(News::Swapped(number, outcome.clone()));
                if let Swapped::Done(revision) = outcome {
                    compactor.note(&session, &swap, revision);
                }
                is_heard
            })
        })?;
        let session = self.session.clone();
        thread::Builder::new()
            .name("splinter-watch".into())
            .spawn(move || session.follow(&tell))?;
        self.queues = Some((swaps, news));
        Ok(())
    }

    fn swap(&mut self, number: u64, swap: Swap) {
        if self.queues.as_ref().is_none_or(|(swaps, _)| swaps.try_send((number, swap)).is_err()) {
            self.refused.push(number);
        }
    }

    fn poll(&mut self) -> Option<News> {
        let refusal = |number| {
            News::Swapped(number, Swapped::Refused("too many changes wait for etcd".into()))
        };
        self.refused.pop().map(refusal).or_else(|| self.queues.as_ref()?.1.try_recv().ok())
    }
}
