//! The measurements that policies are given.

/// What the server pays for one client's requests.
#[derive(Clone, Copy, Debug, Default)]
pub struct Costs {
    /// D: receiving one request and answering it, without its work in the store.
    pub request_ns: u64,
    /// I: the further cost of an invocation.
    pub invocation_ns: u64,
    /// Looking one record up for a call that runs here.
    pub lookup_ns: u64,
    /// Looking one up and sending it, for a call that runs on its client.
    pub fetch_ns: u64,
    /// Checking one of that call's reads when it commits. It is 0 until a client has committed.
    pub validation_ns: u64,
}

/// An unfinished call on the server.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// c: its compute so far.
    pub compute_ns: u64,
    /// n: the records that it has accessed.
    pub records: u64,
    /// How often it has waited for records. On a client each wait is one request.
    pub waits: u64,
    /// It has waited as often as its function's last call did, so it may want no more records.
    pub has_all_records: bool,
    /// The compute that it is expected to need still.
    pub left_ns: u64,
    /// The recent compute of its function's long calls, if it has had any.
    pub usual_ns: Option<u64>,
    /// How long the whole call would take its client.
    pub on_client_ns: u64,
    /// Its attempts that have ended in a conflict.
    pub aborts: u64,
}

/// Both sides' queues as the server sees them, and its settings.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    /// The overload parameter.
    pub k: f64,
    /// 1 if the worker has no time to spare, falling to 0 as it idles.
    pub saturation: f64,
    /// The worker's unfinished calls.
    pub calls: usize,
    /// S: the compute that they are expected to need.
    pub server_ns: u64,
    /// C: how long the client needs for its backlog and the pushbacks on their way to it.
    pub client_ns: u64,
    /// The shortest round trip that the client has seen.
    pub round_trip_ns: u64,
    /// The pass, if one has just ended.
    pub pass: Option<Pass>,
}

/// A pass over a tenant's tasks that has just ended, and the worker's queues at that moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pass {
    /// B: the most new calls that the worker takes at once.
    pub batch: usize,
    /// The worker's time in tasks during the pass.
    pub task_ns: u64,
    /// Its time in dispatch: reading, plain operations and sending.
    pub dispatch_ns: u64,
    /// The tasks that have begun, and are still unfinished.
    pub old_tasks: usize,
    /// The calls that wait to begin.
    pub new_tasks: usize,
}

/// Both sides' queues as a client sees them, when it is about to start a call.
#[derive(Clone, Copy, Debug)]
pub struct ClientView {
    /// k/2 while the server has no time to spare, falling to 0 as it idles.
    pub server_pressure: f64,
    /// 1 while this client has none, falling likewise.
    pub client_pressure: f64,
    /// S: the work that waits at the server.
    pub server_ns: u64,
    /// What the call would add to that.
    pub call_on_server_ns: u64,
    /// C: how long this client needs for its backlog.
    pub client_ns: u64,
    /// What the call would add to that.
    pub call_on_client_ns: u64,
    /// The requests that the call would make from here, one after another.
    pub requests: u64,
    /// How long each would take.
    pub round_trip_ns: u64,
    /// How many calls of its function have been started here in a row.
    pub streak: u32,
    /// How long ago the last one was sent to the server.
    pub since_sent_ns: u64,
    /// Many of those have lately ended in a conflict.
    pub is_contended: bool,
}
