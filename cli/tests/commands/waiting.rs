//! `watch`, calls that wait, and traces.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::harness::{Outcome, Running, Server, assert_has, wait_until};

pub(crate) fn await_waiting(server: &Server, what: &str, count: u64) {
    wait_until("the calls to wait", || {
        server.run(&["stats", "--json"]).json()["waiting"][what] == count
    });
}

#[test]
fn watch_prints_one_line_for_each_result_and_ends_with_its_function() {
    let server = Server::start();
    server.run(&["ext", "install", "kv"]).text();
    for (flags, first, second) in [
        (&[][..], "null", r"two\nlines"),
        (&["--json"], r#"{"schema":1,"result":null}"#, r#"{"schema":1,"result":"two\nlines"}"#),
    ] {
        server.client().delete("t", "k").unwrap();
        let mut command = server.command(&[&["watch", "kv.get", "t", "k"], flags].concat());
        let mut watch = Running(command.stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(watch.0.stdout.take().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), first);
        server.run(&["put", "t", "k", "two\nlines"]).text();
        assert_eq!(lines.next().unwrap().unwrap(), second);
        await_waiting(&server, "subscriptions", 1);
        assert_has(server.run(&["stats"]).text(), &["waiting: 0 calls and 1 subscription"]);
    }
    server.run(&["watch", "kv.put", "t", "k", "v"]).assert_fails(2, &["`#[read_only]`"]);
}

#[test]
fn a_worker_on_the_command_line_waits_for_a_job_or_for_most_of_its_timeout() {
    let server = Server::start();
    server.run(&["ext", "install", "queue"]).text();
    let mut take = server.command(&["invoke", "queue.take", "mail", "60000", "--json"]);
    let worker = take.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    await_waiting(&server, "calls", 1);
    server.run(&["invoke", "queue.push", "mail", "hello"]).text();
    assert_eq!(Outcome::wait_for(worker).json()["result"]["payload"], "hello");
    let idle = server.run(&["invoke", "queue.take", "mail", "60000", "--timeout", "4"]);
    assert_eq!(idle.text(), "null\n");
}

#[test]
fn a_trace_shows_users_text_as_text_and_comes_with_an_error_too() {
    let server = Server::start();
    server.run(&["ext", "install", "kv"]).text();
    server.run(&["put", "t\x1b[2J", "k", "one\n"]).text();
    let failed = server.run(&["invoke", "kv.increment", "t\x1b[2J", "k", "1", "--trace"]);
    failed.assert_fails(1, &[r#"read    t\x1b[2J "k" = "one\n" (4 bytes)"#, "on the server"]);
    let traced =
        server.run(&["invoke", "kv.increment", "t", "n", "5", "--dry-run", "--json"]).json();
    let steps = &traced["trace"]["steps"];
    assert_eq!(
        [&steps[0]["event"], &steps[1]["event"], &steps[1]["value"]["text"]],
        ["read", "put", "\"5\""]
    );
    assert_eq!((&traced["result"], server.client().get("t", "n")), (&5.into(), Ok(None)));
}

#[test]
fn a_queue_that_has_filled_its_tenant_can_be_worked_off_through_every_state() {
    #[derive(serde::Deserialize)]
    struct Job {
        receipt: String,
        attempt: u32,
    }
    for queue in ["q", "eight by", "\0\x01 a longer name"] {
        let server = Server::start();
        server.run(&["ext", "install", "queue"]).text();
        let client = server.client();
        let oversized = client.invoke::<u64>("queue.push", (queue, "x".repeat(1_000_001)));
        assert_has(oversized.unwrap_err().message(), &["at most 1000000 bytes"]);
        for (priority, attempts) in [(0, 2), (i32::MIN, 2), (7, 3)] {
            client.invoke::<u64>("queue.push", (queue, "job", priority, 0, attempts)).unwrap();
        }
        server.run(&["tenant", "quota", "default", "1"]).text();
        let mut attempts = 0;
        while let Some(job) =
            client.invoke::<Option<Job>>("queue.take", (queue, 0, u64::MAX)).unwrap()
        {
            let ended = match job.attempt {
                3 => client.invoke("queue.finish", (queue, job.receipt)),
                _ => client.invoke("queue.fail", (queue, job.receipt, 0)),
            };
            assert_eq!(ended, Ok(true));
            attempts += 1;
        }
        assert_eq!((attempts, client.range("queue.dead").prefix((queue,)).count()), (7, Ok(2)));
    }
}
