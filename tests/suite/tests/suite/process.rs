//! What functions do to the process that runs them. Each test has a process of its own.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{mem, ptr, thread};

use splinter_client::{ErrorKind, Place, Placement, Replace};
use splinter_suite::{
    LiveServer, ROGUE, Rig, TABLE, Way, expect_error, in_own_process, patient, process_status,
    wait_until,
};
use splinter_txn::thread_cpu_ns;

const PAGE_BYTES: usize = 4096;

static URGENT_SIGNALS: AtomicUsize = AtomicUsize::new(0);
static PAGE_FAULTS: AtomicUsize = AtomicUsize::new(0);

extern "C" fn count_urgent(_: c_int) {
    URGENT_SIGNALS.fetch_add(1, SeqCst);
}

/// Makes the page readable, as a garbage collector's barrier would.
extern "C" fn open_page(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    PAGE_FAULTS.fetch_add(1, SeqCst);
    // SAFETY: the kernel passes `info`, and the page had no access to lose.
    unsafe {
        if libc::mprotect((*info).si_addr(), PAGE_BYTES, libc::PROT_READ) != 0 {
            libc::abort();
        }
    }
}

fn handle(signal: c_int, handler: *const (), flags: c_int) {
    // SAFETY: a zeroed `sigaction` is valid, and each caller's flags name its handler's signature.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as usize, flags | libc::SA_ONSTACK);
        assert_eq!(libc::sigaction(signal, &action, ptr::null_mut()), 0);
    }
}

#[test]
fn an_applications_handlers_get_their_own_signals_and_no_others() {
    in_own_process("process::an_applications_handlers_get_their_own_signals_and_no_others", || {
        handle(libc::SIGURG, count_urgent as *const (), 0);
        handle(libc::SIGSEGV, open_page as *const (), libc::SA_SIGINFO);
        let (mut rig, client) = Rig::with_rogue(&[("max-cpu-ms", "30")]);
        for round in 0..3 {
            for (function, limit) in [("rogue.spin_forever", "cpu"), ("rogue.huge_frame", "stack")]
            {
                let status = rig.run(client, Way::Client, function, 0).status();
                expect_error(status, ErrorKind::Limit, limit);
            }
            assert_eq!([URGENT_SIGNALS.load(SeqCst), PAGE_FAULTS.load(SeqCst)], [round; 2]);
            // SAFETY: both signals have handlers, and the second makes the new page readable.
            unsafe {
                assert_eq!(libc::raise(libc::SIGURG), 0);
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
                let page = libc::mmap(ptr::null_mut(), PAGE_BYTES, libc::PROT_NONE, flags, -1, 0);
                assert_ne!(page, libc::MAP_FAILED);
                assert_eq!(page.cast::<u8>().read_volatile(), 0);
            }
            assert_eq!([URGENT_SIGNALS.load(SeqCst), PAGE_FAULTS.load(SeqCst)], [round + 1; 2]);
        }
    });
}

static PAUSES: AtomicUsize = AtomicUsize::new(0);

/// Keeps its thread from running, as a busy machine would.
extern "C" fn pause_thread(_: c_int) {
    thread::sleep(Duration::from_millis(10));
    PAUSES.fetch_add(1, SeqCst);
}

#[test]
fn time_in_which_its_thread_does_not_run_is_not_counted_against_a_call() {
    let name = "process::time_in_which_its_thread_does_not_run_is_not_counted_against_a_call";
    in_own_process(name, || {
        const LIMIT_MS: u64 = 200;
        handle(libc::SIGUSR1, pause_thread as *const (), 0);
        let live = LiveServer::new(&[("max-cpu-ms", &LIMIT_MS.to_string())]);
        live.client.install(ROGUE, Replace::Never).unwrap();
        // The call runs on this thread, with the code that a server would run it with.
        let mut client = patient().connect_polled(live.address()).unwrap();
        client.set_placement(Placement::Client);
        client.invoke(1, "rogue.yield_forever", 0);
        // SAFETY: it has no preconditions.
        let (this_thread, has_ended) = (unsafe { libc::pthread_self() }, AtomicBool::new(false));
        let began_ns = thread_cpu_ns();
        let call = thread::scope(|scope| {
            scope.spawn(|| {
                while !has_ended.load(SeqCst) {
                    let pauses = PAUSES.load(SeqCst);
                    // SAFETY: the thread outlives this scope, and the signal has a handler.
                    unsafe { libc::pthread_kill(this_thread, libc::SIGUSR1) };
                    wait_until(|| PAUSES.load(SeqCst) > pauses);
                    thread::sleep(Duration::from_millis(1));
                }
            });
            loop {
                client.poll(None);
                if let Some(call) = client.next_completion() {
                    has_ended.store(true, SeqCst);
                    break call;
                }
            }
        });
        let used_ms = (thread_cpu_ns() - began_ns) / 1_000_000;
        assert_eq!(call.report.place, Place::Client);
        expect_error(call.status(), ErrorKind::Limit, "max-cpu-ms");
        assert!(used_ms >= LIMIT_MS, "it was stopped after {used_ms} ms of CPU time");
    });
}

/// Each kind of fault, and the words by which its error is known.
const FAULTS: [(&str, &str); 7] = [
    ("rogue.give_up", "panicked"),
    ("rogue.recurse_forever", "max-stack-bytes"),
    ("rogue.huge_frame", "max-stack-bytes"),
    ("rogue.allocate_forever", "max-heap-bytes"),
    ("rogue.huge_reply", "max-heap-bytes"),
    ("rogue.yield_forever", "max-cpu-ms"),
    ("rogue.spin_forever", "max-cpu-ms"),
];

/// Causes `count` faults of each kind, all kinds at once.
fn cause_faults(live: &LiveServer, count: usize) {
    let client = &live.client.with_placement(Placement::Server);
    let cause = |(function, words): (&str, &str)| {
        let mut spoiled = 0;
        let errors = std::iter::repeat_with(|| client.invoke::<()>(function, 0).unwrap_err());
        let meant = errors.filter(|error| {
            // With so low a limit, a call that is slow to reach its fault can run out of time first.
            let is_meant = error.message().contains(words);
            spoiled += usize::from(!is_meant);
            assert!(
                is_meant || error.message().contains("max-cpu-ms") && spoiled < count,
                "{error}"
            );
            is_meant
        });
        meant.take(count).for_each(drop);
    };
    thread::scope(|scope| {
        for thread in FAULTS.map(|fault| scope.spawn(move || cause(fault))) {
            thread.join().unwrap();
        }
    });
}

/// `SOAK_FAULTS` gives a lower number, which shows only a larger leak.
#[test]
#[ignore = "takes minutes"]
fn memory_and_threads_are_flat_after_ten_thousand_faults_of_each_kind() {
    let name = "process::memory_and_threads_are_flat_after_ten_thousand_faults_of_each_kind";
    in_own_process(name, || {
        let settings = [("workers", "2"), ("max-cpu-ms", "10"), ("max-heap-bytes", "512KiB")];
        let live = LiveServer::new(&settings);
        live.client.install(ROGUE, Replace::Never).unwrap();
        let threads = process_status("Threads");
        cause_faults(&live, 200);
        let before_kib = process_status("VmRSS");
        cause_faults(&live, std::env::var("SOAK_FAULTS").map_or(10_000, |it| it.parse().unwrap()));
        // This is less than a kilobyte for each fault of any one kind.
        let after_kib = process_status("VmRSS");
        assert!(after_kib < before_kib + (8 << 10), "from {before_kib} KiB to {after_kib} KiB");
        wait_until(|| process_status("Threads") == threads);
        assert_eq!(live.client.scan(TABLE).count(), 0);
    });
}
