//! Whole requests, timed in the worker's steps and in the client.

use std::cell::{OnceCell, RefCell, RefMut};
use std::rc::Rc;
use std::sync::Barrier;
use std::thread;

use anyhow::Result;
use rand::SeedableRng;
use splinter_client::Polled;
use splinter_sandbox::Clock;
use splinter_speed::data::{Data, Shape, Work};
use splinter_speed::{Local, Spent, drive};
use splinter_workloads::Random;
use splinter_workloads::cores::{self, CoreSet};

use crate::{Case, Sample};

/// A server that several cases share, and that the first of them starts.
#[derive(Clone)]
struct Shared {
    data: Data,
    workers: usize,
    local: Rc<OnceCell<RefCell<Local>>>,
}

impl Shared {
    fn new(shape: Shape, keys: u64, workers: usize) -> Self {
        Self { data: Data { shape, keys }, workers, local: Rc::default() }
    }

    fn get(&self) -> Result<RefMut<'_, Local>> {
        if self.local.get().is_none() {
            let local = Local::new(self.data, self.workers)?;
            self.local.get_or_init(|| local.into());
        }
        Ok(self.local.get().expect("it has started").borrow_mut())
    }
}

pub(crate) fn cases(keys: u64) -> Vec<Case> {
    let links = |keys, workers| Shared::new(Shape::Links, keys, workers);
    let (usual, two) = (links(keys, 1), links(keys, 2));
    vec![
        alone("get, a thousandth of the keys", links(keys / 1000, 1), Work::Get),
        alone("get, 10 times the keys", links(10 * keys, 1), Work::Get),
        alone("get", usual.clone(), Work::Get),
        together("get, two workers", vec![two]),
        together("get, two servers", vec![usual.clone(), links(keys, 1)]),
        alone("call, 0 gets", usual.clone(), Work::Chase(0)),
        alone("call, 1 get", usual.clone(), Work::Chase(1)),
        alone("call, 4 gets", usual, Work::Chase(4)),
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
/// Gives the mean of what they spent.
fn together(name: &'static str, servers: Vec<Shared>) -> Case {
    case(name, move |count, seed, clock| {
        let mut locals = servers.iter().map(Shared::get).collect::<Result<Vec<_>>>()?;
        let pairs = locals.iter_mut().flat_map(|local| {
            let Local { machine, clients, .. } = &mut **local;
            clients.iter_mut().zip(machine.steppers())
        });
        let pairs: Vec<(&mut Polled, _)> = pairs.collect();
        let (data, len, cores) = (servers[0].data, pairs.len() as u64, cores::allowed()?);
        let start = &Barrier::new(pairs.len());
        thread::scope(|scope| {
            let spawn = |((pair, &core), seed)| {
                scope.spawn(move || {
                    let pinned = CoreSet::new(&[core]).pin();
                    let mut random = Random::seed_from_u64(seed);
                    let operations = (0..count).map(|_| data.draw(Work::Get, &mut random));
                    start.wait();
                    pinned?;
                    drive(data, operations, pair, || clock.now_ns())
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
