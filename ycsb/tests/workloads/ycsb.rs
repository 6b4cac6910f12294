//! YCSB's workloads against a real server: they pass under every placement, and their checks can
//! fail.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use splinter_client::{Completion, Placement, Polled};
use splinter_workloads::phases::{self, Member, ProcessTrackers};
use splinter_workloads::ycsb::{Access, ClosedEconomy, CoreWorkload, Properties, Ycsb};
use splinter_workloads::{
    Benchmark, Error, Plan, Policy, Process, Random, Result, Run, Target, run,
};

use crate::server::{ready, serve};

const ON_SERVER: Policy = Policy::Placed(Placement::Server);
const TABLE: &str = "usertable";
const BOTH: [Access; 2] = [Access::Functions, Access::Plain];

const EVERY_KIND: &str = "recordcount=20 readproportion=0.4 updateproportion=0.25 \
    insertproportion=0.1 readmodifywriteproportion=0.25 scanproportion=0.25 maxscanlength=30 \
    fieldcount=3 fieldlength=40";
const ONLY_SCANS: &str = "recordcount=3 readproportion=0 updateproportion=0 scanproportion=1 \
    minscanlength=1000 insertorder=ordered requestdistribution=sequential";
const ONLY_READS: &str = "recordcount=3 readproportion=1 updateproportion=0 insertorder=ordered";
const ECONOMY: &str = "workload=ClosedEconomyWorkload recordcount=6 readproportion=0.2 \
    readmodifywriteproportion=0.8";

/// The workload with these properties, which are separated by spaces.
fn ycsb(properties: &str, access: Access) -> Ycsb {
    let file = properties.replace(' ', "\n");
    Ycsb::new(Properties::read(file.as_bytes()).unwrap(), access).unwrap().0
}

fn core(properties: &str, access: Access) -> CoreWorkload {
    let Ycsb::Core(workload) = ycsb(properties, access) else { panic!("it is another class") };
    *workload
}

fn economy(total_cash: u64) -> ClosedEconomy {
    match ycsb(&format!("{ECONOMY} totalcash={total_cash}"), Access::Functions) {
        Ycsb::ClosedEconomy(workload) => *workload,
        Ycsb::Core(_) => panic!("it is another class"),
    }
}

/// Without a warm-up the first calls are measured, however slow the machine is.
fn plan(policy: Policy) -> Plan {
    Plan { in_flight: 64, clients: 2, seed: 7, ..Plan::new(policy, Duration::from_millis(150)) }
}

fn policies() -> impl Iterator<Item = Policy> {
    Placement::ALL.iter().map(|&placement| Policy::Placed(placement)).chain([Policy::Split(50.0)])
}

fn verified(workload: &mut impl Benchmark, target: &Target, policy: Policy) -> Run {
    let run = run(workload, target, &plan(policy)).unwrap();
    assert_eq!((&run.failure, &run.first_error), (&None, &None), "{policy}");
    assert!(run.verified && run.total.completed() > 0);
    run
}

fn completed(run: &Run, function: &str) -> u64 {
    let row = run.by_function.iter().find(|row| row.function.ends_with(function));
    row.map_or(0, |row| row.tally.completed())
}

fn contents(target: &Target) -> BTreeMap<String, Vec<u8>> {
    let pairs = target.blocking().unwrap().scan(TABLE).map(|pair| pair.unwrap());
    pairs.map(|(key, value)| (String::from_utf8(key).unwrap(), value)).collect()
}

fn balances(target: &Target) -> Vec<u64> {
    contents(target).values().map(|value| str::from_utf8(value).unwrap().parse().unwrap()).collect()
}

fn mismatch<T: std::fmt::Debug>(check: Result<T>) -> String {
    match check {
        Err(Error::Mismatch(what)) => what,
        other => panic!("expected a mismatch, not {other:?}"),
    }
}

/// One client that makes one operation at a time.
struct Stepper<'a, W: Benchmark> {
    workload: &'a W,
    tracker: W::Tracker,
    client: Polled,
    random: Random,
}

impl<'a, W: Benchmark> Stepper<'a, W> {
    fn new(workload: &'a W, target: &Target) -> Self {
        let random = rand::SeedableRng::seed_from_u64(1);
        Self { workload, tracker: workload.new_tracker(), client: target.polled().unwrap(), random }
    }

    fn step(&mut self) -> Result<()> {
        let Self { workload, tracker, client, random } = self;
        let mut operation = workload.next(tracker, random);
        workload.submit(&operation, 0, client);
        loop {
            let completion = wait(client);
            if !workload.follow_up(tracker, &mut operation, &completion, client) {
                return workload.check_answer(tracker, &operation, &completion);
            }
        }
    }
}

fn wait(client: &mut Polled) -> Completion {
    loop {
        client.poll(None);
        if let Some(completion) = client.next_completion() {
            return completion;
        }
    }
}

#[test]
fn every_kind_of_operation_passes_under_every_placement() {
    let properties = format!("{EVERY_KIND} requestdistribution=latest");
    let (mut workload, target, _server) = ready(core(&properties, Access::Functions));
    let mut records = 20;
    for policy in policies() {
        let run = verified(&mut workload, &target, policy);
        assert_eq!(run.by_function.len(), 5);
        assert!(policy != Policy::Placed(Placement::Client) || run.total.on_client > 0);
        records += completed(&run, "insert");
        assert_eq!(contents(&target).len() as u64, records);
    }
}

#[test]
fn every_distribution_and_shape_passes_with_functions_and_without() {
    let (_server, target) = serve();
    for more in [
        "requestdistribution=zipfian operationcount=500 readallfields=false",
        "requestdistribution=hotspot writeallfields=true zeropadding=40",
        "requestdistribution=sequential fieldlengthdistribution=uniform scanlengthdistribution=zipfian",
        "requestdistribution=exponential fieldlengthdistribution=zipfian fieldlength=3000",
        "recordcount=1 fieldcount=1 fieldlength=0",
    ] {
        for access in BOTH {
            let mut workload = core(&format!("{EVERY_KIND} {more}"), access);
            workload.set_up(&target).unwrap();
            assert_eq!(verified(&mut workload, &target, ON_SERVER).by_function.len(), 5, "{more}");
        }
    }
}

#[test]
fn records_have_the_names_and_sizes_that_the_properties_give() {
    let properties = "recordcount=2 insertorder=ordered zeropadding=3 fieldcount=4 fieldlength=50";
    let (_, target, _server) = ready(core(properties, Access::Plain));
    let sizes: Vec<_> = contents(&target).into_iter().map(|(key, it)| (key, it.len())).collect();
    assert_eq!(sizes, [("user000".into(), 4 * (4 + 50)), ("user001".into(), 4 * (4 + 50))]);
}

#[test]
fn the_largest_record_passes_and_goes_one_at_a_time() {
    let properties = "recordcount=2 fieldcount=2 fieldlength=7864320 writeallfields=true \
        readproportion=0 updateproportion=0 readmodifywriteproportion=1";
    let (mut workload, target, _server) = ready(core(properties, Access::Functions));
    assert_eq!(workload.usual_in_flight(2), 1);
    let mut stepper = Stepper::new(&workload, &target);
    stepper.step().unwrap();
    let tracker = stepper.tracker;
    workload.check_state(&target, vec![tracker]).unwrap();
}

#[test]
fn a_missing_or_misplaced_record_fails_both_a_read_and_the_final_check() {
    for access in BOTH {
        let properties = format!("{ONLY_READS} requestdistribution=sequential");
        let (mut workload, target, _server) = ready(core(&properties, access));
        let client = target.blocking().unwrap();
        client.put(TABLE, "user1", &contents(&target)["user0"]).unwrap();
        client.delete(TABLE, "user2").unwrap();
        let misplaced = "the record user1 has in field 0 bytes that nobody wrote there";
        let mut stepper = Stepper::new(&workload, &target);
        stepper.step().unwrap();
        assert_eq!(mismatch(stepper.step()), misplaced);
        assert_eq!(mismatch(stepper.step()), "the record user2 is missing");
        assert_eq!(mismatch(workload.check_state(&target, Vec::new())), misplaced);
    }
}

#[test]
fn a_scan_notices_a_missing_misplaced_or_stray_record() {
    let (_server, target) = serve();
    let client = target.blocking().unwrap();
    for access in BOTH {
        let mut workload = core(ONLY_SCANS, access);
        for (key, copy_of, fault) in [
            ("user0", None, "lacks user0"),
            ("user2", None, "lacks user2"),
            (
                "user1",
                Some("user0"),
                "has user1, which has in field 0 bytes that nobody wrote there",
            ),
            ("user7", Some("user0"), "has user7, which nobody inserted"),
        ] {
            workload.set_up(&target).unwrap();
            Stepper::new(&workload, &target).step().unwrap();
            match copy_of {
                Some(other) => client.put(TABLE, key, &contents(&target)[other]).unwrap(),
                None => assert!(client.delete(TABLE, key).unwrap()),
            }
            let what = mismatch(Stepper::new(&workload, &target).step());
            assert_eq!(what, format!("a scan of 1000 from user0 {fault}"));
            mismatch(workload.check_state(&target, Vec::new()));
        }
    }
}

#[test]
fn a_scan_notices_that_an_acknowledged_insert_or_update_is_lost() {
    for (writes, fault) in [("insert", "lacks user1"), ("update", "write had replaced")] {
        let properties = format!("{ONLY_SCANS} recordcount=1 {writes}proportion=1");
        let (workload, target, _server) = ready(core(&properties, Access::Plain));
        let (client, loaded) = (target.blocking().unwrap(), contents(&target));
        let mut stepper = Stepper::new(&workload, &target);
        (0..20).for_each(|_| stepper.step().unwrap());
        let lose_and_step = |_| {
            client.put(TABLE, "user0", &loaded["user0"]).unwrap();
            client.delete(TABLE, "user1").unwrap();
            stepper.step()
        };
        assert!(mismatch((0..20).try_for_each(lose_and_step)).ends_with(fault));
    }
}

#[test]
fn the_table_is_ordered_only_for_a_workload_that_scans() {
    let (_server, target) = serve();
    let client = target.blocking().unwrap();
    for properties in [ONLY_READS, ONLY_SCANS, ONLY_READS] {
        phases::load(&mut core(properties, Access::Plain), &target).unwrap();
        assert_eq!(client.range(TABLE).count().is_ok(), properties == ONLY_SCANS);
    }
    let join = || {
        Member::join(&mut core(ONLY_SCANS, Access::Plain), &target, Process::ONLY, Duration::ZERO)
    };
    assert!(join().unwrap_err().to_string().contains("splinter table order usertable"));
    client.order_table(TABLE).unwrap();
    join().unwrap();
}

#[test]
fn a_lost_write_fails_both_a_read_and_the_final_check() {
    let properties = "recordcount=1 insertorder=ordered fieldcount=1 readproportion=0 \
        updateproportion=0 readmodifywriteproportion=1";
    for (access, kept_writes) in BOTH.into_iter().flat_map(|access| [(access, 0), (access, 1)]) {
        let (mut workload, target, _server) = ready(core(properties, access));
        let mut stepper = Stepper::new(&workload, &target);
        (0..kept_writes).for_each(|_| stepper.step().unwrap());
        let old = contents(&target).remove("user0").unwrap();
        let go_back = || target.blocking().unwrap().put(TABLE, "user0", &old).unwrap();
        stepper.step().unwrap();
        go_back();
        let lost =
            "the record user0 has in field 0 a value that an acknowledged write had replaced";
        assert_eq!(mismatch(stepper.step()), lost);
        go_back();
        let tracker = stepper.tracker;
        assert_eq!(mismatch(workload.check_state(&target, vec![tracker])), lost);
    }
}

#[test]
fn a_write_or_an_insert_of_an_earlier_run_must_last() {
    let properties = format!("{EVERY_KIND} recordcount=1 insertorder=ordered");
    for (key, fault) in [("user0", "although nobody wrote it"), ("user1", "user1 is missing")] {
        let (mut workload, target, _server) = ready(core(&properties, Access::Functions));
        let (client, loaded) = (target.blocking().unwrap(), contents(&target));
        verified(&mut workload, &target, ON_SERVER);
        workload.check_state(&target, Vec::new()).unwrap();
        match loaded.get(key) {
            Some(record) => client.put(TABLE, key, record).unwrap(),
            None => assert!(client.delete(TABLE, key).unwrap()),
        }
        assert!(mismatch(workload.check_state(&target, Vec::new())).ends_with(fault));
    }
}

#[test]
fn a_table_of_other_data_is_left_alone_even_after_a_run_in_another() {
    let (_, target, _server) = ready(core(ONLY_READS, Access::Plain));
    let client = target.blocking().unwrap();
    client.put("orders", "1", "kept").unwrap();
    let refusal = core("recordcount=2 table=orders", Access::Plain).set_up(&target).unwrap_err();
    assert!(refusal.to_string().contains("would overwrite the table orders"), "{refusal}");
    assert_eq!(client.get("orders", "1").unwrap().unwrap(), b"kept");
}

#[test]
fn the_closed_economy_keeps_its_total_in_every_placement_under_contention() {
    let (_server, target) = serve();
    // With little cash the accounts run dry; neither amount divides evenly.
    for (total_cash, policy) in policies().flat_map(|it| [(20, it), (10_000_001, it)]) {
        let mut economy = economy(total_cash);
        economy.set_up(&target).unwrap();
        let opening = balances(&target);
        let run = verified(&mut economy, &target, policy);
        let closing = balances(&target);
        assert_eq!(closing.iter().sum::<u64>(), total_cash, "{policy}");
        assert!(closing[0] > opening[0] && closing[5] < opening[5], "{policy}: {closing:?}");
        assert!(policy != Policy::Placed(Placement::Client) || run.total.aborts > 0);
    }
}

#[test]
fn transfers_that_compute_keep_the_total_on_both_sides() {
    let (mut economy, target, _server) = ready(economy(1_000_000));
    economy.compute_in_transfers(10_000, &target).unwrap();
    let run = verified(&mut economy, &target, Policy::Split(50.0));
    assert!(run.by_function.iter().any(|row| row.function == "ycsb.slow_transfer"));
    assert!(run.params["rounds"].as_u64().unwrap() > 0);
}

#[test]
fn the_closed_economy_notices_made_money_and_a_transfer_that_nobody_asked_for() {
    let (mut economy, target, _server) = ready(economy(60));
    let mut check_after = |key, balance| {
        target.blocking().unwrap().put(TABLE, key, balance).unwrap();
        mismatch(economy.check_state(&target, Vec::new()))
    };
    assert_eq!(check_after("user2", "11"), "adding the balances gave 61; expected 60");
    assert!(check_after("user3", "9").starts_with("the account user2 has changed by 1"));
    assert!(check_after("user3", "-1").starts_with("the account user3 holds `-1`"));
}

/// Runs a series of two processes, as threads.
fn series<W>(make: &(impl Fn() -> W + Sync), target: &Target) -> Vec<(Run, ProcessTrackers)>
where
    W: Benchmark<Tracker: serde::Serialize>,
{
    let member = |index| {
        let (mut workload, process) = (make(), Process { series: 0, index, count: 2 });
        let wait_max = Duration::from_secs(120);
        let mut member = Member::join(&mut workload, target, process, wait_max).unwrap();
        let run =
            member.run(&workload, target, &plan(Policy::Split(50.0)), &mut |_, _| {}).unwrap();
        assert_eq!(run.total.errors, 0, "{:?}", run.failure);
        (run, member.into_trackers())
    };
    thread::scope(|scope| {
        let threads = [0, 1].map(|index| scope.spawn(move || member(index)));
        threads.map(|thread| thread.join().unwrap()).into()
    })
}

#[test]
fn processes_that_share_a_server_insert_different_records_and_are_verified_together() {
    let properties = format!("{EVERY_KIND} requestdistribution=latest insertorder=ordered");
    let (make, (_server, target)) = (|| core(&properties, Access::Functions), serve());
    phases::load(&mut make(), &target).unwrap();
    let (runs, books): (Vec<_>, Vec<_>) = (0..2).flat_map(|_| series(&make, &target)).unzip();
    let inserts: u64 = runs.iter().map(|run| completed(run, "insert")).sum();
    assert_eq!(contents(&target).len() as u64, 20 + inserts);
    assert_eq!(phases::verify(&mut make(), &target, books.clone()).unwrap(), None);
    target.blocking().unwrap().delete(TABLE, "user21").unwrap();
    let failure = phases::verify(&mut make(), &target, books).unwrap().unwrap();
    assert!(failure.ends_with("user21 is missing"), "{failure}");
}

#[test]
fn processes_that_share_a_closed_economy_are_verified_together() {
    let (make, (_server, target)) = (|| economy(1_000_000), serve());
    phases::load(&mut make(), &target).unwrap();
    let books = series(&make, &target).into_iter().map(|(_, books)| books).collect();
    assert_eq!(phases::verify(&mut make(), &target, books).unwrap(), None);
}
