//! Each workload against a real server: it passes under every placement, and its checks can fail.

use std::time::Duration;

use rand::SeedableRng;
use splinter_client::{Completion, Placement, Polled};
use splinter_ml::reference::disks;
use splinter_ml::{Kind, Ml};
use splinter_tao::reference::social_graph;
use splinter_workloads::{
    Aggregate, Applications, Bank, Benchmark, Chase, ChaseOptions, Classifiers, Error, Leaderboard,
    LeaderboardOptions, Logins, Mix, Plan, Policy, Queue, Random, Result, Run, SocialGraph, TaoMix,
    Target, TenantChase, Weights, Workload, run,
};

use crate::server::ready;

const ON_SERVER: Policy = Policy::Placed(Placement::Server);

/// Without a warm-up the first calls are measured, however slow the machine is.
fn plan(policy: Policy) -> Plan {
    Plan { in_flight: 64, clients: 2, seed: 7, ..Plan::new(policy, Duration::from_millis(300)) }
}

fn chase(keys: u64, compute_ns: u64) -> Chase {
    Chase::new(ChaseOptions::new(keys, 3, compute_ns))
}

fn graph(suggest_percent: f64, write_percent: f64) -> SocialGraph {
    let mut mix = TaoMix::PUBLISHED;
    (mix.suggest_percent, mix.write_percent) = (suggest_percent, write_percent);
    SocialGraph::new(&social_graph(40, 200, 1), mix, 1)
}

fn leaderboard(players: usize, write_percent: f64, top_percent: f64) -> Leaderboard {
    Leaderboard::new(LeaderboardOptions { players, write_percent, top_percent, rows: 60 })
}

fn failure(run: Result<Run>) -> String {
    let run = run.unwrap();
    assert!(!run.verified);
    run.failure.unwrap()
}

fn mismatch(check: Result<()>) -> String {
    match check {
        Err(Error::Mismatch(what)) => what,
        other => panic!("expected a mismatch, not {other:?}"),
    }
}

fn passes_everywhere(workload: impl Benchmark) {
    let (mut workload, target, _server) = ready(workload);
    let placed = Placement::ALL.iter().map(|&placement| Policy::Placed(placement));
    for policy in placed.chain([Policy::Split(50.0)]) {
        let run = run(&mut workload, &target, &plan(policy)).unwrap();
        assert_eq!((&run.failure, &run.first_error), (&None, &None), "{policy}");
        let total = &run.total;
        assert!(run.verified && total.completed() > 0 && total.pushed_back <= total.on_client);
        let rows = run.by_function.iter().map(|row| row.tally.completed());
        assert_eq!(rows.sum::<u64>(), total.completed());
        match policy {
            ON_SERVER => assert_eq!(total.on_client, 0),
            Policy::Placed(Placement::Client) => assert!(total.on_client > 0),
            Policy::Split(_) => assert!(total.on_client > 0 && total.on_server > 0),
            Policy::Placed(_) => {}
        }
    }
}

#[test]
fn chase_passes_under_every_placement() {
    passes_everywhere(chase(3000, 20_000));
}

#[test]
fn a_loop_between_reads_passes_on_both_sides_and_has_a_row_for_each_length() {
    let (mut chase, target, _server) = ready(chase(100, 0));
    let loops_ns = [(0, 1.0), (5_000, 0.0), (20_000, 1.0)];
    let mut varied = chase.varied([1, 2], &loops_ns, &target).unwrap();
    let run = run(&mut varied, &target, &plan(Policy::Split(50.0))).unwrap();
    assert_eq!(run.failure, None);
    assert!(run.by_function.iter().map(|row| &row.function).eq(["loop 0", "loop 2"]));
}

#[test]
fn powers_and_plain_gets_pass_their_checks() {
    fn check(workload: impl Benchmark, function: &str) {
        let (mut workload, target, _server) = ready(workload);
        let run = run(&mut workload, &target, &plan(Policy::Split(50.0))).unwrap();
        assert_eq!((run.failure, run.total.errors), (None, 0));
        let row = run.by_function.iter().find(|row| row.function == function).unwrap();
        assert_eq!(row.tally.on_client > 0, function == "aggregate.power", "{function}");
    }
    let (mut aggregate, mut tenants) = (Aggregate::new(101, 2), among(3, 0.0));
    let mut graph = graph(0.0, 0.0);
    aggregate.raise_to(2_500);
    tenants.use_plain_gets(true);
    graph.use_plain_gets_for_objects(true);
    check(aggregate, "aggregate.power");
    check(tenants, "get");
    check(graph, "tao.obj_get");
}

#[test]
fn a_contended_bank_passes_under_every_placement() {
    passes_everywhere(Bank::new(50));
}

#[test]
fn a_leaderboard_passes_under_every_placement() {
    passes_everywhere(leaderboard(250, 40.0, 50.0));
    passes_everywhere(leaderboard(2, 40.0, 50.0));
}

#[test]
fn a_queue_passes_under_every_placement() {
    passes_everywhere(Queue::new(20));
}

#[test]
fn the_queue_notices_a_job_that_another_has_finished_and_leaves_other_queues_alone() {
    let (mut queue, target, _server) = ready(Queue::new(5));
    let client = target.blocking().unwrap();
    client.invoke::<u64>("queue.push", ("mail", &b"hello"[..])).unwrap();
    let first = client.range("queue.ready").prefix(("splinter-bench",)).first().unwrap().unwrap();
    client.delete("queue.ready", first.key()).unwrap();
    assert!(mismatch(queue.check_state(&target, Vec::new())).ends_with("is lost"));
    queue.set_up(&target).unwrap();
    assert_eq!(client.range("queue.ready").count(), Ok(6));
}

#[test]
fn tao_with_many_writes_passes_under_every_placement() {
    passes_everywhere(graph(10.0, 40.0));
}

/// Every run draws the same calls. These runs are so short that each adds to the lists of the last.
#[test]
fn runs_that_repeat_their_calls_leave_lists_in_the_expected_order() {
    let (mut graph, target, _server) = ready(graph(0.0, 100.0));
    for in_flight in [3, 5, 4, 7, 6, 2].into_iter().cycle().take(24) {
        let plan = Plan { in_flight, ..Plan::new(ON_SERVER, Duration::from_nanos(1)) };
        let run = run(&mut graph, &target, &plan).unwrap();
        assert_eq!((run.failure, run.total.completed()), (None, in_flight as u64));
    }
}

#[test]
fn aggregate_passes_under_every_placement() {
    passes_everywhere(Aggregate::new(1001, 4));
}

#[test]
fn aggregate_notices_a_changed_amount() {
    let (mut aggregate, target, _server) = ready(Aggregate::new(1, 2));
    target.blocking().unwrap().put("values", 0_u64, 5_u64.to_be_bytes()).unwrap();
    let failure = failure(run(&mut aggregate, &target, &plan(ON_SERVER)));
    assert!(failure.starts_with("aggregate.sum of list 0 gave 10"), "{failure}");
    assert!(mismatch(aggregate.check_state(&target, Vec::new())).contains("table values"));
}

#[test]
fn logins_pass_under_every_placement() {
    passes_everywhere(Logins::new(1500, 4));
}

#[test]
fn logins_notice_a_changed_password_and_a_stranger_who_gets_in() {
    let (mut logins, target, _server) = ready(Logins::new(1, 4));
    let client = target.blocking().unwrap();
    let [user, stranger] = [0, 1].map(|number| format!("user-{number:025}"));
    let hash = String::from_utf8(client.get("auth.users", &*user).unwrap().unwrap()).unwrap();
    let auth = splinter_auth::Auth::new(client.as_async().clone()).with_cost(4);

    client.put("auth.users", &*stranger, hash).unwrap();
    let what = failure(run(&mut logins, &target, &plan(ON_SERVER)));
    assert!(what.contains("user 1, who does not exist, gave true"), "{what}");

    client.delete("auth.users", &*stranger).unwrap();
    assert!(pollster::block_on(auth.reset(&user, "another")).unwrap());
    let what = failure(run(&mut logins, &target, &plan(ON_SERVER)));
    assert!(what.contains("with the right password, gave false"), "{what}");
    assert!(mismatch(logins.check_state(&target, Vec::new())).contains("the hash of user 0"));
}

fn classifiers(kinds: &[(Kind, f64)]) -> Classifiers {
    Classifiers::new(disks(301, 1), kinds).unwrap()
}

fn mix(weights: &str) -> Mix {
    let weights: Weights = weights.parse().unwrap();
    let (tao, ml) = (Some(graph(0.0, 20.0)), Some(classifiers(&weights.models())));
    Mix::new(Applications { tao, ml, auth: Some(Logins::new(10, 4)) }, weights)
}

#[test]
fn a_mix_of_everything_passes_under_every_placement() {
    passes_everywhere(mix("tao=4,lr=1,tree=1,forest=1,auth=0.1"));
}

#[test]
fn a_mix_draws_each_function_by_its_weight() {
    let mix = mix("tao=4,tree=3,forest=2,auth=1");
    let (mut tracker, mut random) = (mix.new_tracker(), Random::seed_from_u64(1));
    let calls = (0..100_000).map(|_| mix.function_of(&mix.next(&mut tracker, &mut random)));
    let calls: Vec<_> = calls.map(|index| mix.functions()[index]).collect();
    for (prefix, percent) in [("tao.", 40), ("ml.tree", 30), ("ml.forest", 20), ("auth.check", 10)]
    {
        let count = calls.iter().filter(|function| function.starts_with(prefix)).count();
        assert!(count.abs_diff(percent * 1000) < 700, "{prefix}: {count}");
    }
}

#[test]
fn a_mix_checks_the_final_state_of_each_application() {
    let (mut mix, target, _server) = ready(mix("tao=1,tree=1,auth=1"));
    let client = target.blocking().unwrap();
    let users = splinter_auth::Auth::new(client.as_async().clone());
    assert!(pollster::block_on(users.remove(&format!("user-{:025}", 3))).unwrap());
    assert!(mismatch(mix.check_state(&target, Vec::new())).contains("user 3"));
    client.invoke::<()>("ml.remove_points", ([300],)).unwrap();
    assert!(mismatch(mix.check_state(&target, Vec::new())).contains("no point 300"));
    client.invoke::<bool>("tao.obj_delete", (7,)).unwrap();
    assert!(mismatch(mix.check_state(&target, Vec::new())).contains("node 7"));
}

#[test]
fn each_classifier_notices_points_that_are_not_its_own() {
    for &kind in Kind::ALL {
        let (mut classifiers, target, _server) = ready(classifiers(&[(kind, 1.0)]));
        let ml = Ml::new(target.blocking().unwrap().as_async().clone());
        pollster::block_on(ml.put_points((0..).zip(disks(301, 2).rows().iter()))).unwrap();
        let failure = failure(run(&mut classifiers, &target, &plan(ON_SERVER)));
        assert!(failure.starts_with(kind.function()) && failure.contains("expected"), "{failure}");
    }
}

fn among(tenants: usize, skew: f64) -> TenantChase {
    let options = ChaseOptions::new(100, 3, 0);
    TenantChase::new(options, &[tenants], skew)
}

#[test]
fn chase_among_tenants_passes_under_every_placement() {
    passes_everywhere(among(7, 0.9));
}

#[test]
fn chase_notices_a_tenant_that_is_served_from_anothers_data() {
    let (mut chase, target, _server) = ready(among(2, 0.0));
    let operator = target.blocking().unwrap();
    let [one, other] = ["0-of-2", "1-of-2"].map(|name| operator.open_session(name, "").unwrap());
    for (key, _) in one.scan("chase").collect::<Result<Vec<_>, _>>().unwrap() {
        one.delete("chase", key).unwrap();
    }
    one.multiput("chase", &other.scan("chase").collect::<Result<Vec<_>, _>>().unwrap()).unwrap();
    let failure = failure(run(&mut chase, &target, &plan(ON_SERVER)));
    assert!(failure.starts_with("in the tenant 0-of-2, chase.run from key"), "{failure}");
    assert!(mismatch(chase.check_state(&target, Vec::new())).contains("0-of-2, key 0 of"));
}

#[test]
fn chase_notices_a_wrong_link() {
    let (mut chase, target, _server) = ready(chase(4, 0));
    target.blocking().unwrap().put("chase", 2_u64, 2_u64.to_be_bytes()).unwrap();
    let failure = failure(run(&mut chase, &target, &plan(ON_SERVER)));
    assert!(failure.starts_with("chase.run from key") && failure.contains("expected"), "{failure}");
}

#[test]
fn chase_notices_damage_that_no_answer_shows() {
    let (mut chase, target, _server) = ready(chase(4, 0));
    let client = target.blocking().unwrap();
    let mut value = client.get("chase", 3_u64).unwrap().unwrap();
    value[99] ^= 1;
    client.put("chase", 3_u64, value).unwrap();
    let failure = failure(run(&mut chase, &target, &plan(ON_SERVER)));
    assert!(failure.starts_with("in the final state, key 3 of table chase"), "{failure}");
}

#[test]
fn the_bank_notices_a_transfer_that_it_was_not_told_of() {
    let (mut bank, target, _server) = ready(Bank::new(10));
    target.blocking().unwrap().invoke::<()>("bank.transfer", (4, 5, 1)).unwrap();
    let failure = failure(run(&mut bank, &target, &plan(ON_SERVER)));
    assert!(failure.starts_with("in the final state, account 4 holds"), "{failure}");
}

#[test]
fn the_bank_takes_no_refusal_but_insufficient_funds_for_an_answer() {
    let (mut bank, target, _server) = ready(Bank::new(2));
    target.blocking().unwrap().delete("accounts", 1_u64).unwrap();
    let run = run(&mut bank, &target, &plan(ON_SERVER)).unwrap();
    assert!(run.total.completed() == 0 && run.total.errors > 0);
    assert!(failure(Ok(run)).contains("there is no account 1"));
}

#[test]
fn the_leaderboard_notices_a_player_who_is_out_of_place_in_each_functions_answers() {
    for (writes, tops, function) in [(100.0, 0.0, "add"), (0.0, 0.0, "rank"), (0.0, 100.0, "top")] {
        let (mut board, target, _server) = ready(leaderboard(101, writes, tops));
        let client = target.blocking().unwrap();
        for score in 0..100 {
            client.put("leaderboard.order", (i64::MAX - score, "player0"), "").unwrap();
        }
        let failure = failure(run(&mut board, &target, &plan(ON_SERVER)));
        assert!(failure.starts_with(&format!("leaderboard.{function} ")), "{failure}");
    }
}

#[test]
fn the_leaderboard_notices_any_damage_to_either_table() {
    let (mut board, target, _server) = ready(leaderboard(10, 0.0, 0.0));
    let client = target.blocking().unwrap();
    let (scores, order) = ("leaderboard.scores", "leaderboard.order");
    let mut notices = |fault: &str| {
        let what = mismatch(board.check_state(&target, Vec::new()));
        assert!(what.starts_with(fault), "{what}");
        board.set_up(&target).unwrap();
        board.check_state(&target, Vec::new()).unwrap();
    };
    client.invoke::<u64>("leaderboard.add", ("player4", 1)).unwrap();
    notices("player4 has the score 41; the acknowledged calls imply 40");
    client.delete(scores, "player4").unwrap();
    notices("player4 has no score");
    client.put(scores, "stranger", [0; 8]).unwrap();
    notices("stranger in leaderboard.scores");
    client.delete(order, (40, "player4")).unwrap();
    notices("row 6 of leaderboard.order");
    client.put(order, (-1, "player4"), "").unwrap();
    notices("reading past the last player");
}

#[test]
fn tao_notices_a_friendship_that_is_not_in_the_graph() {
    for (suggest_percent, function) in [(0.0, "tao.assoc_"), (100.0, "tao.suggest_friends")] {
        let (mut graph, target, _server) = ready(graph(suggest_percent, 0.0));
        let client = target.blocking().unwrap();
        // The stranger is then a friend of friends for the odd ids.
        for id in (0..40).step_by(2) {
            client.invoke::<bool>("tao.assoc_add", (id, 0, 1000)).unwrap();
        }
        let failure = failure(run(&mut graph, &target, &plan(ON_SERVER)));
        assert!(failure.starts_with(function), "{failure}");
        assert!(mismatch(graph.check_state(&target, Vec::new())).contains("tao.assoc_"));
    }
}

#[test]
fn tao_notices_a_changed_object() {
    let (mut graph, target, _server) = ready(graph(0.0, 0.0));
    target.blocking().unwrap().invoke::<bool>("tao.obj_update", (7, b"other")).unwrap();
    assert!(mismatch(graph.check_state(&target, Vec::new())).contains("tao.obj_get of node 7"));
}

#[test]
fn tao_notices_a_stray_association_among_its_writes() {
    let (mut graph, target, _server) = ready(graph(0.0, 100.0));
    assert!(run(&mut graph, &target, &plan(ON_SERVER)).unwrap().verified);
    target.blocking().unwrap().invoke::<bool>("tao.assoc_add", (0, 1, 1000)).unwrap();
    let what = mismatch(graph.check_state(&target, Vec::new()));
    assert!(what.contains("the list of node 0 and type 1"), "{what}");
}

#[test]
fn tao_notices_that_its_written_objects_are_gone() {
    let (mut graph, target, _server) = ready(graph(0.0, 100.0));
    assert!(run(&mut graph, &target, &plan(ON_SERVER)).unwrap().verified);
    let client = target.blocking().unwrap();
    let keys = client.scan("tao.objects").map(|pair| pair.unwrap().0);
    for key in keys.filter(|key| key[..] >= 40_u64.to_be_bytes()[..]).collect::<Vec<_>>() {
        client.delete("tao.objects", key).unwrap();
    }
    assert!(mismatch(graph.check_state(&target, Vec::new())).starts_with("object "));
}

#[test]
fn set_up_starts_afresh_over_its_own_data_and_refuses_anyone_elses() {
    let (mut graph, target, _server) = ready(graph(0.0, 50.0));
    for _ in 0..2 {
        assert_eq!(run(&mut graph, &target, &plan(ON_SERVER)).unwrap().failure, None);
        graph.set_up(&target).unwrap();
    }
    let client = target.blocking().unwrap();
    client.put("accounts", 0_u64, "5").unwrap();
    assert!(matches!(Bank::new(2).set_up(&target), Err(Error::Unfit(_))));
    assert_eq!(client.get("accounts", 0_u64).unwrap().unwrap(), b"5");
}

#[test]
fn a_run_without_an_answer_is_not_verified() {
    let (mut chase, target, _server) = ready(chase(4, 0));
    let idle = Plan { rate: Some(1e-6), ..plan(ON_SERVER) };
    assert!(failure(run(&mut chase, &target, &idle)).contains("none was checked"));
}

/// A chase whose client needs at least a millisecond for each call.
struct Sluggish(Chase);

impl Workload for Sluggish {
    type Operation = <Chase as Workload>::Operation;
    type Tracker = <Chase as Workload>::Tracker;

    fn next(&self, tracker: &mut Self::Tracker, random: &mut Random) -> Self::Operation {
        std::thread::sleep(Duration::from_millis(1));
        self.0.next(tracker, random)
    }

    fn submit(&self, start: &Self::Operation, tag: u64, client: &mut Polled) {
        self.0.submit(start, tag, client);
    }

    fn check_answer(
        &self,
        tracker: &mut Self::Tracker,
        start: &Self::Operation,
        completion: &Completion,
    ) -> Result<()> {
        self.0.check_answer(tracker, start, completion)
    }
}

impl Benchmark for Sluggish {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn params(&self) -> serde_json::Value {
        self.0.params()
    }

    fn functions(&self) -> &[&'static str] {
        self.0.functions()
    }

    fn set_up(&mut self, target: &Target) -> Result<()> {
        self.0.set_up(target)
    }

    fn new_tracker(&self) -> Self::Tracker {
        self.0.new_tracker()
    }

    fn check_state(&mut self, target: &Target, trackers: Vec<Self::Tracker>) -> Result<()> {
        self.0.check_state(target, trackers)
    }
}

#[test]
fn an_open_loop_that_falls_behind_counts_the_wait_as_latency() {
    let (mut sluggish, target, _server) = ready(Sluggish(chase(4, 0)));
    for spins in [true, false] {
        let flood = Plan { rate: Some(1e6), in_flight: 1, spins, ..plan(ON_SERVER) };
        let run = run(&mut sluggish, &target, &flood).unwrap();
        // The last call was due within the first millisecond, and ended after the window.
        assert!(run.total.latency_us(1.0).unwrap() > 290_000.0);
    }
}

#[test]
fn the_warm_up_is_left_out_of_the_counts() {
    let (mut sluggish, target, _server) = ready(Sluggish(chase(4, 0)));
    let (warm_up, length) = (Duration::from_millis(500), Duration::from_millis(20));
    let plan = Plan { warm_up, length, in_flight: 1, ..plan(ON_SERVER) };
    let run = run(&mut sluggish, &target, &plan).unwrap();
    assert!(run.verified && run.total.completed() <= 21 && run.total.ops_per_s() <= 1050.0);
}
