//! Damage, repair, snapshots and full disks, on the simulated disk. `SEEDS=n` runs more seeds.

mod damage;
mod full_disk;
mod history;
mod migration;
mod shared;
mod snapshots;
#[path = "../support/mod.rs"]
mod support;

fn seeds(default: u64) -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(default, |seeds| seeds.parse().unwrap())
}
