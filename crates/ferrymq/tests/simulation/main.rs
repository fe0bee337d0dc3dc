//! The whole broker under a deterministic simulation: clients of each protocol work against real
//! sessions, queues and store, while the disk fails and the power goes, or against a cluster whose
//! nodes fail. `docs/reliability.md` says what is checked.
//!
//! `SEEDS=5000` or `SEEDS=17..18` chooses the seeds, and `TRACE=1` prints all that happens.

mod audit;
mod clients;
mod cluster;
mod connection;
mod delayed_log;
mod ledger;
mod node;
mod repeats;
mod run;
#[expect(dead_code, reason = "the tests of sessions use the rest")]
#[path = "../support/mod.rs"]
mod support;
mod workload;
mod world;

use std::ops::Range;
use std::{env, panic, thread};

use ferrymq_store::disk::SimulatedDisk;

use crate::world::{EventCounts, Topology};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USUAL_SEEDS: Range<u64> = 0..300;
const USUAL_CLUSTER_SEEDS: Range<u64> = 0..80;

/// The trace's digest, and what happened.
type Summary = (u64, EventCounts);

fn seeds_or(usual: Range<u64>) -> Range<u64> {
    let Ok(text) = env::var("SEEDS") else { return usual };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

fn run_seed(topology: Topology, seed: u64) -> Summary {
    match topology {
        Topology::OneMachine => run::run(seed, SimulatedDisk::default()),
        Topology::Cluster => cluster::run(seed, 3),
    }
}

/// Gives what went wrong in the place of a panic.
fn catch_fault(run: impl FnOnce() -> Summary) -> Result<Summary, String> {
    panic::catch_unwind(panic::AssertUnwindSafe(run)).map_err(|cause| {
        let text = cause.downcast_ref::<String>().map(String::as_str);
        text.or(cause.downcast_ref::<&str>().copied()).unwrap_or_default().to_owned()
    })
}

fn check_seeds(topology: Topology, usual: Range<u64>) {
    let seeds = seeds_or(usual.clone());
    let threads = thread::available_parallelism().unwrap().get();
    let run_share = |share| {
        let mut total = EventCounts::default();
        for seed in seeds.clone().skip(share).step_by(threads) {
            let (_, counts) = catch_fault(|| run_seed(topology, seed)).map_err(|it| (seed, it))?;
            total.add(counts);
        }
        Ok(total)
    };
    let shares: Vec<Result<EventCounts, (u64, String)>> = thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|it| scope.spawn(move || run_share(it))).collect();
        running.into_iter().map(|it| it.join().unwrap()).collect()
    });
    if let Some((seed, fault)) = shares.iter().filter_map(|it| it.as_ref().err()).min() {
        panic!("seed {seed}: {fault}\nTo see it again: SEEDS={seed}..{} TRACE=1", seed + 1);
    }
    let mut total = EventCounts::default();
    shares.into_iter().flatten().for_each(|counts| total.add(counts));
    println!("{total}");
    if seeds.count() >= usual.count() {
        total.assert_that_all_happened(topology);
    }
}

fn check_that_traces_repeat(topology: Topology, usual: Range<u64>) {
    let mut last = 0;
    for seed in seeds_or(usual) {
        // A new thread has new keys for its hash maps.
        let (here, _) = run_seed(topology, seed);
        let (there, _) = thread::spawn(move || run_seed(topology, seed)).join().unwrap();
        assert_eq!(here, there, "seed {seed}");
        assert_ne!(here, std::mem::replace(&mut last, here));
    }
}

#[test]
fn nothing_acknowledged_is_lost_and_nothing_deleted_comes_back() {
    check_seeds(Topology::OneMachine, USUAL_SEEDS);
}

#[test]
fn a_cluster_keeps_its_guarantees_and_recovers() {
    check_seeds(Topology::Cluster, USUAL_CLUSTER_SEEDS);
}

#[test]
fn thirty_nodes_keep_the_same_guarantees() {
    for seed in seeds_or(0..2) {
        catch_fault(|| cluster::run(seed, 30))
            .unwrap_or_else(|fault| panic!("seed {seed}: {fault}"));
    }
}

#[test]
fn a_seed_gives_the_same_trace_every_time() {
    check_that_traces_repeat(Topology::OneMachine, 0..20);
}

#[test]
fn a_seed_gives_the_same_trace_of_a_cluster_every_time() {
    check_that_traces_repeat(Topology::Cluster, 0..5);
}

#[test]
fn a_disk_that_lies_about_its_syncs_is_found_out() {
    let is_found_out = |seed| {
        let disk = SimulatedDisk::default();
        disk.ignore_syncs();
        catch_fault(|| run::run(seed, disk)).is_err_and(|fault| fault.contains("is lost"))
    };
    assert!((0..200).any(is_found_out));
}
