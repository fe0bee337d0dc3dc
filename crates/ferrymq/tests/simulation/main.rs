//! The whole broker under a deterministic simulation: clients of each protocol work against real
//! sessions, queues and store, while the disk fails and the power goes. `docs/reliability.md` says
//! what is checked.
//!
//! `SEEDS=5000` or `SEEDS=17..18` chooses the seeds, and `TRACE=1` prints all that happens.

mod audit;
mod clients;
mod connection;
mod delayed_log;
mod ledger;
mod node;
mod run;
#[expect(dead_code, reason = "the tests of sessions use the rest")]
#[path = "../support/mod.rs"]
mod support;
mod workload;
mod world;

use std::ops::Range;
use std::{env, panic, thread};

use ferrymq_store::disk::SimulatedDisk;

use crate::world::EventCounts;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USUAL_SEEDS: Range<u64> = 0..300;

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("SEEDS") else { return USUAL_SEEDS };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

/// The trace's digest and what happened, or else what went wrong.
fn simulate(seed: u64, disk: SimulatedDisk) -> Result<(u64, EventCounts), String> {
    panic::catch_unwind(panic::AssertUnwindSafe(|| run::run(seed, disk))).map_err(|cause| {
        let text = cause.downcast_ref::<String>().map(String::as_str);
        text.or(cause.downcast_ref::<&str>().copied()).unwrap_or_default().to_owned()
    })
}

#[test]
fn nothing_acknowledged_is_lost_and_nothing_deleted_comes_back() {
    let seeds = seeds();
    let threads = thread::available_parallelism().unwrap().get();
    let run_share = |share| {
        let mut total = EventCounts::default();
        for seed in seeds.clone().skip(share).step_by(threads) {
            let (_, counts) = simulate(seed, SimulatedDisk::default()).map_err(|it| (seed, it))?;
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
    if seeds.count() >= USUAL_SEEDS.count() {
        total.assert_that_all_happened();
    }
}

#[test]
fn a_seed_gives_the_same_trace_every_time() {
    let digest = |seed| simulate(seed, SimulatedDisk::default()).unwrap().0;
    let some = if env::var("SEEDS").is_ok() { seeds() } else { 0..20 };
    let mut last = 0;
    for seed in some {
        // A new thread has new keys for its hash maps.
        let here = digest(seed);
        let there = thread::spawn(move || digest(seed)).join().unwrap();
        assert_eq!(here, there, "seed {seed}");
        assert_ne!(here, std::mem::replace(&mut last, here));
    }
}

#[test]
fn a_disk_that_lies_about_its_syncs_is_found_out() {
    let is_found_out = |seed| {
        let disk = SimulatedDisk::default();
        disk.ignore_syncs();
        simulate(seed, disk).is_err_and(|fault| fault.contains("is lost"))
    };
    assert!((0..200).any(is_found_out));
}
