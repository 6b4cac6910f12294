//! The examples that end each command's help.

use clap::Command;

const FIRST_STEPS: &[&str] = &[
    "demo",
    "serve",
    "put greetings en hello",
    "ext new counter",
    "ext install counter",
    "invoke counter.add visits 1",
];

/// A command shows those that begin with its name.
const EXAMPLES: &[&str] = &[
    "serve --data-dir data --resp 127.0.0.1:6379 --metrics 127.0.0.1:7451",
    "serve --in-memory --workers 1 --set max-value-bytes=1MiB",
    "serve --config splinter.toml --check",
    "serve --etcd http://127.0.0.1:2379 --node a",
    "tls new --host db.example.com --out tls",
    "ping --server 127.0.0.1:7450",
    "ping --server a.example.com:7450,b.example.com:7450",
    "get greetings en",
    "get accounts 7 --key-type u64",
    "put greetings en hello --ttl 60",
    "put pictures logo - < logo.png",
    "del greetings en",
    "scan greetings --limit 10",
    r#"scan board --prefix '("chess",)' --rev --limit 10"#,
    "table list",
    "table order accounts",
    "table drop greetings --force",
    "invoke counter.add visits 1",
    "invoke counter.add visits 1 --placement client --explain",
    "invoke counter.add visits 1 --dry-run",
    "watch queue.counts mail",
    r#"invoke counter.add --args '["visits",1]'"#,
    "ext new counter",
    "ext refresh counter",
    "ext build counter --out counter.splinter",
    "ext install counter",
    "ext install kv",
    "ext list",
    "ext stubs counter --python > counter.py",
    "ext history counter",
    "ext rollback counter",
    "ext rollback counter --to 3 --force",
    "ext remove counter",
    "tenant add acme > acme.token",
    "tenant list",
    "tenant quota acme 512MiB",
    "tenant move acme b",
    "tenant export acme acme.export",
    "tenant import acme acme.export --server other.example.com:7450",
    "tenant remove acme --force",
    "token add --tenant acme --rights invoke,install --label deploy",
    "token list --tenant acme",
    "token revoke 5f0c1e2d3b4a6978",
    "cluster status",
    "cluster drain b",
    "cluster remove b",
    "config get",
    "config set overload-k 4",
    "config unset overload-k",
    "config sample > splinter.toml",
    "stats",
    "stats --tenant acme",
    "top",
    "top --tenant acme --interval 5",
    "backup friday.backup",
    "restore friday.backup --data-dir restored",
    "import --from-redis redis://127.0.0.1:6379",
    "import --from-redis rediss://cache.example.com:6380/2 --tenant acme --table sessions",
    "repair --data-dir splinter-data",
    "tao load edges.txt --undirected",
    "tao count 107",
    "tao range 107 --limit 5",
    "ml train rows.csv --model forest --label sick --features age,weight",
    "ml predict rows.csv",
    "ml list",
    "ml remove default",
    "auth add ada < password.txt",
    "auth check ada < password.txt",
    "auth change ada < old-and-new.txt",
    "auth remove ada",
    "auth import users.htpasswd",
    "auth export > users.htpasswd",
    "bench call counter.add user{zipf:1000} 1 --ext counter --out after.json",
    "bench call --workload shop.toml --trace trace.jsonl",
    "bench compare before.json after.json",
    "bench chase --compute-ns 20000 --overload-k 0.5,2,8,32",
    "bench chase --reads 4 --compute-ns 20000 --out chase.json",
    "bench mix --weights tao=8,forest=2,auth=0.01 --repeats 5",
    "bench ycsb --workload workloada --keys 1000000",
    "bench queue --keys 1000",
    "bench leaderboard --keys 1000000 --writes 50",
    "bench move --keys 1000000 --data-dir .",
    "plot chase.json --out figures",
    "plot trace.jsonl --panels asfp --width column --format pdf --out paper",
    "demo --graph edges.txt",
    "figures --quick --out figures",
    "completions bash > ~/.local/share/bash-completion/completions/splinter",
];

fn with(command: Command, lines: impl Iterator<Item = &'static str>) -> Command {
    let lines: String = lines.map(|line| format!("\n  splinter {line}")).collect();
    if lines.is_empty() { command } else { command.after_help(format!("Examples:{lines}")) }
}

fn add_below(parent: Command, path: &str) -> Command {
    parent.mut_subcommands(|command| {
        let path = format!("{path}{} ", command.get_name());
        let own = EXAMPLES.iter().copied().filter(|line| format!("{line} ").starts_with(&path));
        add_below(with(command, own), &path)
    })
}

pub(crate) fn add(root: Command) -> Command {
    // Only Linux has all commands.
    let is_there = |line: &&str| {
        root.get_subcommands().any(|it| !it.is_hide_set() && line.starts_with(it.get_name()))
    };
    let first_steps = Vec::from_iter(FIRST_STEPS.iter().copied().filter(is_there));
    add_below(with(root, first_steps.into_iter()), "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_and_all_of_them_parse() {
        for command in crate::command().get_subcommands() {
            assert!(command.get_after_help().is_some(), "{command}");
        }
        for line in FIRST_STEPS.iter().chain(EXAMPLES) {
            let words = line.split(' ').take_while(|word| !["<", ">"].contains(word));
            let parsed =
                crate::command().try_get_matches_from(["splinter"].into_iter().chain(words));
            assert!(parsed.is_ok(), "{line}: {parsed:?}");
        }
    }
}
