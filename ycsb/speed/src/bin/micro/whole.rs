//! Whole requests, timed in the worker's steps and in the client.

use std::cell::{OnceCell, RefCell, RefMut};
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use anyhow::Result;
use rand::SeedableRng;
use splinter_speed::data::{Data, Shape, Work};
use splinter_speed::{Local, Requests, Spent, drive};
use splinter_txn::Clock;
use splinter_workloads::Random;
use splinter_workloads::cores::{self, CoreSet};

use crate::{Case, Sample};

/// A server that several cases share, and that the first of them starts.
#[derive(Clone)]
struct Shared {
    data: Data,
    start: Rc<dyn Fn(Data) -> Result<Local>>,
    local: Rc<OnceCell<RefCell<Local>>>,
}

impl Shared {
    fn new(shape: Shape, keys: u64, workers: usize) -> Self {
        let start = Rc::new(move |data| Local::new(data, workers, splinter_txn::Clock::real()));
        Self { data: Data { shape, keys }, start, local: Rc::default() }
    }

    fn get(&self) -> Result<RefMut<'_, Local>> {
        if self.local.get().is_none() {
            let local = (self.start)(self.data)?;
            self.local.get_or_init(|| local.into());
        }
        Ok(self.local.get().expect("it has started").borrow_mut())
    }
}

pub(crate) fn cases(keys: u64) -> Vec<Case> {
    let links = |keys, workers| Shared::new(Shape::Links, keys, workers);
    let (usual, two) = (links(keys, 1), links(keys, 2));
    let (few, many) = (links(keys / 1000, 1), links(10 * keys, 1));
    let sorted = Shared::new(Shape::Sorted, keys, 1);
    let tenants = |count, have_own_code| Shared {
        start: Rc::new(move |data| Local::with_tenants(data, count, have_own_code)),
        ..links(keys, 1)
    };
    vec![
        alone("get, a thousandth of the keys", few, Work::Get),
        alone("get, 10 times the keys", many, Work::Get),
        alone("get", usual.clone(), Work::Get),
        together("get, two workers", vec![two]),
        together("get, two servers", vec![usual.clone(), links(keys, 1)]),
        alone("call, 0 gets", usual.clone(), Work::Chase(0)),
        alone("call, 1 get", usual.clone(), Work::Chase(1)),
        alone("call, 4 gets", usual, Work::Chase(4)),
        alone("call, 8 tenants", tenants(8, true), Work::Chase(1)),
        alone("call, 1,024 tenants", tenants(1024, true), Work::Chase(1)),
        alone("call, 1,024 tenants with the same code", tenants(1024, false), Work::Chase(1)),
        alone("get, ordered", Shared::new(Shape::OrderedLinks, keys, 1), Work::Get),
        alone("rank", Shared::new(Shape::Board, keys, 1), Work::Rank),
        alone("rank, 10 times the keys", Shared::new(Shape::Board, 10 * keys, 1), Work::Rank),
        alone("score and rank", Shared::new(Shape::Board, keys, 1), Work::Score),
        alone("top 10", sorted.clone(), Work::Top(10)),
        alone("range of 100", sorted, Work::Page(100)),
        alone("put", links(keys, 1), Work::Put(0)),
        alone("transfer", Shared::new(Shape::Accounts, keys, 1), Work::Transfer),
    ]
}

fn case(
    name: &'static str,
    mut run: impl FnMut(u64, u64, &Clock) -> Result<Spent> + 'static,
) -> Case {
    let (mut seed, clock) = (name.bytes().map(u64::from).sum::<u64>() << 32, Clock::real());
    let run = move |count| -> Result<Sample> {
        seed += 2;
        let Spent { server, client } = run(count, seed, &clock)?;
        Ok((server as f64 / count as f64, Some(client as f64 / count as f64)))
    };
    Case { name, set_up: Box::new(|| Ok(Box::new(run))) }
}

fn alone(name: &'static str, shared: Shared, work: Work) -> Case {
    case(name, move |count, seed, clock| {
        let mut random = Random::seed_from_u64(seed);
        let operations = (0..count).map(|_| shared.data.draw(work, &mut random));
        shared.get()?.run(operations, || clock.now_ns())
    })
}

/// Gets on every worker of these servers at once, each with its client on a core of its own.
/// They begin each pipeline together, so that their steps overlap. Gives the mean of what they spent.
fn together(name: &'static str, servers: Vec<Shared>) -> Case {
    case(name, move |count, seed, clock| {
        let mut locals = servers.iter().map(Shared::get).collect::<Result<Vec<_>>>()?;
        let pairs = locals.iter_mut().flat_map(|local| {
            let Local { machine, clients, .. } = &mut **local;
            clients.iter_mut().zip(machine.steppers())
        });
        let pairs: Vec<_> = pairs.collect();
        let (data, len, cores) = (servers[0].data, pairs.len() as u64, cores::allowed()?);
        let (arrivals, workload) = (&AtomicU64::new(0), &Requests::new(data, Work::Get));
        thread::scope(|scope| {
            let spawn = |((pair, &core), seed)| {
                scope.spawn(move || {
                    let pinned = CoreSet::new(&[core]).pin();
                    let mut random = Random::seed_from_u64(seed);
                    let operations = (0..count).map(|_| data.draw(Work::Get, &mut random));
                    let mut due = 0;
                    // A thread that slept here would wake after the others had finished.
                    let meet = || {
                        due += len;
                        arrivals.fetch_add(1, Relaxed);
                        while arrivals.load(Relaxed) < due {
                            std::hint::spin_loop();
                        }
                    };
                    let spent = drive(workload, operations, pair, (|| clock.now_ns(), meet));
                    // Nobody must wait for one that has failed.
                    arrivals.fetch_add(u64::from(u32::MAX), Relaxed);
                    pinned?;
                    spent
                })
            };
            let threads: Vec<_> =
                pairs.into_iter().zip(cores.iter().cycle()).zip(seed..).map(spawn).collect();
            let mut all = Spent::default();
            for thread in threads {
                all += thread.join().expect("a worker does not panic")?;
            }
            Ok(Spent { server: all.server / len, client: all.client / len })
        })
    })
}
