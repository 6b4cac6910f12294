//! What the user sees on standard error during a run and after it.

use std::time::Duration;

use splinter_console::output;
use splinter_console::progress::Progress;
use splinter_workloads::{Plan, Run};

use crate::table::grouped;

/// Keeps a line with the time and the recent rate up to date, until it is dropped.
pub(crate) fn progress(plan: &Plan) -> impl FnMut(Duration, u64) + use<> {
    let Plan { policy, warm_up, length, .. } = *plan;
    let mut line = Progress::new("running", Some((warm_up + length).as_millis() as u64));
    let (mut then, mut answers_then, mut rate) = (Duration::ZERO, 0, String::new());
    move |now, answers| {
        let seconds = (now - then).as_secs_f64();
        if seconds >= 1.0 {
            rate = format!(", {} calls/s", grouped((answers - answers_then) as f64 / seconds));
            (then, answers_then) = (now, answers);
        }
        let part = match now.checked_sub(warm_up) {
            Some(done) => format!("{:.0} of {:.0} s", done.as_secs_f64(), length.as_secs_f64()),
            None => "warming up".into(),
        };
        line.advance(now.as_millis() as u64, format!("{policy}, {part}{rate}"));
    }
}

pub(crate) fn note_end(run: &Run, name: &str, number: usize, count: usize) {
    let rate = grouped(run.total.ops_per_s());
    output::note(format_args!("run {number} of {count}: {name}, {rate} calls/s"));
    if let Some(error) = &run.first_error {
        output::note(format_args!(
            "warning: some calls failed, and are in no percentile; the first: {error}"
        ));
    }
    if run.total.completed() == 0 || run.total.ops_per_s() == 0.0 {
        output::note("warning: the window held no whole call; raise --seconds or --warm-up");
    }
    if run.fell_behind() {
        output::note("warning: this is below the offered rate, so latency grows with --seconds");
    }
}
