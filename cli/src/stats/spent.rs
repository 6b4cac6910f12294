//! Why a tenant is slow: where its time went, why its heavy calls stayed, and its slowest calls.

use std::cmp::Reverse;
use std::io;
use std::time::{Duration, SystemTime};

use splinter_console::output;
use splinter_console::text::{counted, measured_time, time};
use splinter_wire::control::{Activity, SlowCall, Stats};

pub(super) fn print(Stats { activity, kept, slow_calls, .. }: &Stats) -> io::Result<()> {
    print_activity(activity)?;
    if !kept.is_empty() {
        let mut reasons = Vec::from_iter(kept);
        reasons.sort_by_key(|(_, calls)| Reverse(**calls));
        output::line("")?;
        let rows = reasons.into_iter().map(|(why, calls)| [calls.to_string(), why.clone()]);
        output::table(["heavy calls", "were not pushed back because"], rows)?;
    }
    if !slow_calls.is_empty() {
        let all = counted(activity.slow_calls, "slow call");
        output::line(format_args!("\nthe last of {all}:"))?;
        let headings = ["ended", "function", "queued", "running", "retrying", "aborts", "n"];
        output::table(headings, slow_calls.iter().map(slow_row))?;
    }
    Ok(())
}

fn print_activity(activity: &Activity) -> io::Result<()> {
    let calls = activity.calls();
    let phases = [
        ("serving", activity.serving_ns, activity.requests, "request"),
        ("client", activity.client_ns, activity.all_calls(), "call"),
        ("queued", activity.queued_ns, calls, "call"),
        ("running", activity.running_ns, calls, "call"),
        ("retrying", activity.retrying_ns, calls, "call"),
        ("syncing", activity.syncing_ns, activity.synced_replies, "wait"),
    ];
    let total_ns: f64 = phases.iter().map(|(_, time_ns, ..)| *time_ns as f64).sum();
    let rows = phases.map(|(phase, time_ns, count, noun)| {
        let share = format!("{:.0}%", 100.0 * time_ns as f64 / total_ns.max(1.0));
        let each = measured_time(time_ns.checked_div(count));
        [phase.into(), time(time_ns), share, each, counted(count, noun)]
    });
    output::line("")?;
    output::table(["time", "in all", "share", "mean", "over"], rows)?;
    let [Some(median), Some(tail)] = [0.5, 0.99].map(|share| activity.latency_ns(share)) else {
        return Ok(());
    };
    output::line(format_args!(
        "Half of the calls, wherever they ended, took less than {}, and 99% less than {}, before syncing.",
        time(median),
        time(tail)
    ))
}

fn slow_row(call: &SlowCall) -> [String; 7] {
    let ended = SystemTime::UNIX_EPOCH + Duration::from_millis(call.ended_ms);
    [
        format!("{} s ago", ended.elapsed().unwrap_or_default().as_secs()),
        call.function.clone(),
        time(call.queued_ns),
        time(call.running_ns),
        time(call.retrying_ns),
        call.aborts.to_string(),
        call.records.to_string(),
    ]
}
