//! The shared flags that a command has no use for. It refuses them, and its help leaves them out.
//!
//! Their variables are no error, since those are set once for many commands.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};
use splinter_console::Usage;

const SESSION: &[&str] = &["token", "tenant", "tls", "tls-ca", "tls-server-name"];
const CONNECTION: &[&str] = &["server", "token", "tenant", "tls", "tls-ca", "tls-server-name"];

/// Those of `bench` that shape a measured run.
const RUN: &[&str] = &[
    "placement",
    "seconds",
    "warm-up",
    "rate",
    "in-flight",
    "repeats",
    "connections",
    "client-busy",
    "timeline-ms",
    "trace",
];

/// Those of `bench` that say how its clients connect.
const TRANSPORT: &[&str] = &[
    "transport",
    "clients",
    "dpdk",
    "dpdk-ip",
    "dpdk-device",
    "dpdk-gateway",
    "dpdk-queues",
    "dpdk-mtu",
];

/// Those of `bench` that shape its data and its server.
const SET_UP: &[&str] = &["keys", "seed", "workers", "overload-k", "data-dir", "set"];

const OFFLINE: &str = "it talks to no server";
const ADDS_UP: &str = "it only adds up saved results";
const COMPARES: &str = "it only compares saved results";

/// The first words of some commands, the flags that they have no use for, and why.
const UNUSED: &[(&str, &[&str], &str)] = &[
    (
        "serve",
        CONNECTION,
        "that is for clients; a server takes --listen, --admin-token-file, --tls-cert and --tls-key",
    ),
    ("restore", CONNECTION, OFFLINE),
    ("repair", CONNECTION, OFFLINE),
    ("plot", CONNECTION, OFFLINE),
    ("tls", CONNECTION, OFFLINE),
    ("completions", CONNECTION, OFFLINE),
    ("ext new", CONNECTION, OFFLINE),
    ("ext refresh", CONNECTION, OFFLINE),
    ("ext build", CONNECTION, OFFLINE),
    ("config sample", CONNECTION, OFFLINE),
    ("backup", &["tenant"], "a backup holds every tenant"),
    ("config", &["tenant"], "settings belong to the whole server"),
    ("cluster", &["tenant"], "it concerns the whole cluster"),
    ("tenant list", &["tenant"], "it lists every tenant"),
    ("tenant", &["tenant"], "the tenant is its argument NAME"),
    ("bench merge", CONNECTION, OFFLINE),
    ("bench merge", RUN, ADDS_UP),
    ("bench merge", TRANSPORT, ADDS_UP),
    ("bench merge", SET_UP, ADDS_UP),
    ("bench merge", &["label"], ADDS_UP),
    ("bench compare", CONNECTION, OFFLINE),
    ("bench compare", RUN, COMPARES),
    ("bench compare", TRANSPORT, COMPARES),
    ("bench compare", SET_UP, COMPARES),
    ("bench compare", &["label", "out", "phase", "process", "wait", "results"], COMPARES),
    ("bench call", &["keys"], "its arguments choose the keys, such as {uniform:1000}"),
    ("bench kv", &["overload-k"], "it calls no function"),
    ("bench move", &["overload-k"], "it calls no function"),
];

/// The flags that the command with these words never uses, each with the reason.
fn unused_by(words: &str) -> impl Iterator<Item = (&'static str, &'static str)> {
    let rows = UNUSED.iter().filter(move |(start, ..)| {
        words.strip_prefix(start).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
    });
    rows.flat_map(|&(_, flags, why)| flags.iter().map(move |&flag| (flag, why)))
}

/// Refuses a flag on the command line that the command would ignore. `root` has parsed it.
pub(crate) fn check(root: &Command, mut matches: &ArgMatches) -> Result<(), Usage> {
    let (mut command, mut words) = (root, Vec::new());
    while let Some((word, inner)) = matches.subcommand() {
        command = command.find_subcommand(word).expect("it has been matched");
        words.push(word);
        matches = inner;
    }
    let id_of = |flag| {
        Some(command.get_arguments().find(|arg| arg.get_long() == Some(flag))?.get_id().as_str())
    };
    let is_given = |flag| {
        id_of(flag).and_then(|id| matches.value_source(id)) == Some(ValueSource::CommandLine)
    };
    let phase = id_of("phase").and_then(|id| matches.get_raw(id)?.next());

    let name = words.join(" ");
    let mut unused = Vec::from_iter(unused_by(&name));
    if matches!(words[..], ["bench" | "demo" | "figures", ..]) && !is_given("server") {
        unused.extend(
            SESSION.iter().map(|&flag| (flag, "without --server it starts its own server")),
        );
    }
    if phase.is_some_and(|phase| phase != "run") {
        unused.extend(RUN.iter().map(|&flag| (flag, "only --phase run measures")));
    }
    match unused.into_iter().find(|&(flag, _)| is_given(flag)) {
        Some((flag, why)) => Err(Usage(format!("`{name}` has no use for --{flag}: {why}"))),
        None => Ok(()),
    }
}

/// Leaves out of each command's help the flags that it never uses.
pub(crate) fn hide_unused(root: Command) -> Command {
    hide_below(root, "", &[])
}

fn hide_below(command: Command, words: &str, inherited: &[Arg]) -> Command {
    let own = command.get_arguments().filter(|arg| arg.is_global_set());
    let shared: Vec<_> = inherited.iter().chain(own).cloned().collect();
    // A command's own copy of a shared flag takes the place of its parent's.
    let is_unused = |arg: &&Arg| unused_by(words).any(|(flag, _)| arg.get_long() == Some(flag));
    let hidden = inherited.iter().filter(is_unused).map(|arg| arg.clone().hide(true));
    command.args(hidden).mut_subcommands(|inner| {
        let words = format!("{words} {}", inner.get_name());
        hide_below(inner, words.trim_start(), &shared)
    })
}
