//! A worker with one client, whose parts a test drives one at a time.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;
use splinter_artifact::Artifact;
use splinter_net::Link;
use splinter_net::memory::{MemoryCarrier, MemoryLink};
use splinter_sandbox::Library;
use splinter_txn::{Clock, VirtualTime};
use splinter_wire::request::{Address, Change, Hello, Invoke, MAGIC, Open, Write};
use splinter_wire::{
    CallId, DEFAULT_TENANT, Hints, Items, Message, Outbox, PROTOCOL, Placement, Reply, Route,
    SessionId, each_envelope,
};

use super::Worker;
use crate::Config;
use crate::assembly::Assembly;
use crate::extension::Extension;
use crate::tenant::Tenant;

pub(super) struct Fixture {
    pub(super) worker: Worker,
    pub(super) time: Arc<VirtualTime>,
    client: MemoryLink,
    calls: u64,
}

impl Fixture {
    /// The client has a session with the default tenant, which has the extension `kv`.
    pub(super) fn new() -> Self {
        let (config, time) =
            (Config::new().set("workers", "1").unwrap(), Arc::<VirtualTime>::default());
        let sources = (Clock::showing(time.clone()), StdRng::seed_from_u64(1));
        let carrier = || Ok(Box::new(MemoryCarrier::default()) as _);
        let Assembly { node, mut workers, .. } =
            Assembly::new(config, sources, (None, None), carrier).unwrap();
        let (mut greeter, (client, link)) = (workers.pop().unwrap(), MemoryLink::pair());
        let mut fixture = Self { worker: workers.swap_remove(0), time, client, calls: 0 };
        let library = Library::load(Artifact::parse(splinter_ext::KV.into()).unwrap()).unwrap();
        let extension = Arc::new(Extension::new(library, node.threads.len()));
        fixture.tenant().replace_extension("kv", Some(extension));

        node.admit(Box::new(link));
        fixture.send(&Hello {
            magic: MAGIC,
            oldest: PROTOCOL,
            newest: PROTOCOL,
            capabilities: 0,
            abis: 0,
            target: "",
        });
        fixture.send(&Open { tenant: "", token: "" });
        (0..2).for_each(|_| greeter.step());
        fixture.worker.step();
        assert_eq!(fixture.replies().len(), 2);
        fixture
    }

    pub(super) fn tenant(&self) -> Arc<Tenant> {
        self.worker.io.thread.node.registry.read().tenant(DEFAULT_TENANT).unwrap()
    }

    pub(super) fn has_mail(&self) -> bool {
        self.worker.io.thread.handle().mailbox.has_mail()
    }

    fn frame(&mut self, request: &impl Message) -> Vec<u8> {
        self.calls += 1;
        let mut outbox = Outbox::default();
        outbox.push(
            Route { session: SessionId(1), call: CallId(self.calls), step: 0 },
            request,
            Hints::NONE,
        );
        outbox.pending().to_vec()
    }

    pub(super) fn send(&mut self, request: &impl Message) {
        let frame = self.frame(request);
        self.client.send(&frame).unwrap();
    }

    pub(super) fn send_half(&mut self, request: &impl Message) {
        let frame = self.frame(request);
        self.client.send(&frame[..frame.len() / 2]).unwrap();
    }

    /// Sends a put of the key `k` in the table `t`.
    pub(super) fn send_put(&mut self) {
        let change = Change { address: Address::new(b"t", b"k"), value: Some(b"v"), time_ms: None };
        self.send(&Write { changes: Items([change].into_iter()) });
    }

    /// Sends a call that adds one to that key.
    pub(super) fn send_increment(&mut self) {
        // ["t", b"k", 1] in CBOR.
        self.send_call(b"kv.increment", b"\x83\x61t\x41k\x01");
    }

    pub(super) fn send_call(&mut self, function: &[u8], arguments: &[u8]) {
        self.send(&Invoke { placement: Placement::Server, function, arguments });
    }

    /// Gives the intake a turn.
    pub(super) fn read_requests(&mut self) {
        let Worker { io, intake, scheduler, executor, .. } = &mut self.worker;
        io.connections.poll(None, io.thread.now_ns);
        assert!(intake.read_connections(io, scheduler, executor, 0).0);
    }

    /// Gives the executor a turn.
    pub(super) fn run_calls(&mut self) {
        let Worker { io, executor, scheduler, .. } = &mut self.worker;
        assert!(executor.run_calls(io, scheduler).is_some());
    }

    /// Sends all the replies that are ready, and describes them.
    pub(super) fn replies(&mut self) -> Vec<String> {
        let Worker { io, scheduler, .. } = &mut self.worker;
        io.thread.is_idle = true;
        io.flush(&mut scheduler.flows);
        let (mut frames, mut replies) = (vec![0; 4096], Vec::new());
        let len = self.client.receive(&mut frames).map_or(0, |received| received.len);
        each_envelope(&frames[..len], |envelope| {
            replies.push(match Reply::decode(&envelope).unwrap().0 {
                Reply::Value(reply) if reply.value.is_none() => "absent".into(),
                Reply::Done(_) => "done".into(),
                Reply::Returned(reply) => format!("returned {:?}", reply.result),
                other => format!("{other:?}"),
            })
        });
        replies
    }
}
