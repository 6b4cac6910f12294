//! Printing what a call did. It goes to standard error, so that the result stands alone.

use splinter_console::output;
use splinter_console::text::{counted, printable, time};
use splinter_wire::trace::{Event, Excerpt, Step, Trace};

pub(super) fn print(trace: &Trace, side: &str, is_dry_run: bool) {
    for Step { at_ns, event } in &trace.steps {
        output::note(format_args!("{:>9}  {}", time(*at_ns), printable(&describe(event))));
    }
    if trace.omitted > 0 {
        output::note(format_args!("and {}", counted(trace.omitted, "further step")));
    }
    let (total, compute) = (time(trace.total_ns), time(trace.compute_ns));
    output::note(format_args!(
        "took {total} on the {side}, {compute} of it in the function's code"
    ));
    if is_dry_run {
        output::note("this was a dry run, and nothing was written");
    }
}

fn describe(event: &Event) -> String {
    let shown = |value: &Excerpt| format!("{} ({})", value.text, counted(value.bytes, "byte"));
    match event {
        Event::Read { table, key, value: None } => format!("read    {table} {key}: absent"),
        Event::Read { table, key, value: Some(value) } => {
            format!("read    {table} {key} = {}", shown(value))
        }
        Event::Range { table, rows, skipped, first, last } => {
            let keys = match (first, last) {
                (Some(first), Some(last)) if *rows > 1 => format!(", from {first} to {last}"),
                (Some(only), _) => format!(", {only}"),
                _ => String::new(),
            };
            let passed = (*skipped > 0).then(|| format!(", after counting {skipped}"));
            format!(
                "range   {table}: {}{keys}{}",
                counted(*rows, "row"),
                passed.unwrap_or_default()
            )
        }
        Event::Put { table, key, value, ttl_ms } => {
            let life = ttl_ms.map(|ttl_ms| format!(", for {ttl_ms} ms")).unwrap_or_default();
            format!("put     {table} {key} = {}{life}", shown(value))
        }
        Event::Delete { table, key } => format!("delete  {table} {key}"),
        Event::Log { line } => format!("log     {line}"),
    }
}
