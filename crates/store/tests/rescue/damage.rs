//! Every kind of file, damaged at many places: nothing panics, and nothing is lost in silence.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use ferrymq_store::disk::{Disk, SimulatedDisk};
use ferrymq_store::{Error, Loss, Snapshot, Survey, check_format, finish_repair};

use crate::history::{Contents, History, disk_with, files, survey};
use crate::seeds;
use crate::support::open;

type Files = BTreeMap<String, Vec<u8>>;

const KINDS: [&str; 3] = ["checkpoint", ".journal", ".pack"];
const VERSION: std::ops::Range<usize> = 8..12;
const BATCH_HEADER_LEN: usize = 24;

/// A store after a clean stop, with several packs and a well filled journal.
struct Stopped {
    files: Files,
    states: Vec<Contents>,
}

impl Stopped {
    fn new(seed: u64) -> Self {
        let mut history = History::new(seed);
        history.run(200);
        while used(&files(&history.disk), ".journal") < 4000 {
            history.run(1);
        }
        history.opened.store.close();
        history.opened.workers.run_until_idle().unwrap();
        let History { disk, opened, states, .. } = history;
        // For odd seeds the database is left as after a crash.
        let _still_open = (seed % 2 == 1).then_some(opened);
        Self { files: files(&disk), states }
    }

    fn truth(&self) -> &Contents {
        self.states.last().unwrap()
    }
}

fn used(files: &Files, kind: &str) -> usize {
    let (_, bytes) = files.iter().find(|(name, _)| name.ends_with(kind)).unwrap();
    bytes.iter().rposition(|byte| *byte != 0).unwrap() + 1
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Damage {
    FlipBit,
    Zero,
    Garble,
    Truncate,
    Remove,
}

/// Returns the file's name, and the bytes that are hit.
fn damage(files: &mut Files, kind: &str, how: Damage, rng: &mut Rng) -> (String, Vec<usize>) {
    let names: Vec<_> = files.keys().filter(|name| name.ends_with(kind)).cloned().collect();
    let name = rng.choice(names).unwrap();
    let before = files[&name].clone();
    let bytes = files.get_mut(&name).unwrap();
    // Where there is something, and more often in the headers: the file's own, and redb's.
    let places = [0..bytes.len(), 0..bytes.len(), 0..40, 4096..4096 + 320];
    let places = places[rng.usize(..if kind == "checkpoint" { 4 } else { 3 })].clone();
    let start = (0..50).map(|_| rng.usize(places.clone())).find(|at| bytes[*at] != 0).unwrap_or(0);
    let end = bytes.len().min(start + rng.usize(1..600));
    match how {
        Damage::FlipBit => bytes[start] ^= 1 << rng.u8(..8),
        Damage::Zero => bytes[start..end].fill(0),
        Damage::Garble => rng.fill(&mut bytes[start..end]),
        Damage::Truncate => bytes.truncate(start),
        Damage::Remove => bytes.clear(),
    }
    let hit = (0..before.len()).filter(|at| bytes.get(*at) != Some(&before[*at])).collect();
    if how == Damage::Remove {
        files.remove(&name);
    }
    (name, hit)
}

fn losses(survey: &Survey) -> BTreeMap<Loss, u64> {
    let mut all = BTreeMap::new();
    for (loss, count) in survey.faults.iter().flat_map(|fault| &fault.losses) {
        *all.entry(loss.clone()).or_default() += count;
    }
    all
}

/// How `found` differs from `truth`, in a survey's terms.
fn differences(truth: &Contents, found: &Contents) -> BTreeMap<Loss, u64> {
    let keys: BTreeSet<_> = truth.entries.keys().chain(found.entries.keys()).collect();
    let changed = keys.into_iter().filter(|key| truth.entries.get(*key) != found.entries.get(*key));
    let gone = truth.messages.keys().filter(|key| !found.messages.contains_key(key));
    let back = found.messages.keys().filter(|key| !truth.messages.contains_key(key));
    let mut all = BTreeMap::new();
    for loss in (changed.map(|key| Loss::Entry(key.clone())))
        .chain(gone.map(|(queue, _)| Loss::Messages(*queue)))
        .chain(back.map(|(queue, _)| Loss::Settlements(*queue)))
    {
        *all.entry(loss).or_default() += 1;
    }
    all
}

fn names(error: &Error, name: &str) -> bool {
    matches!(error, Error::Damaged { file, .. } | Error::Missing(file) if file.ends_with(name))
}

/// Returns whether the damage mattered.
fn damage_and_repair(stopped: &Stopped, kind: &str, how: Damage, rng: &mut Rng) -> bool {
    let truth = stopped.truth();
    let mut damaged = stopped.files.clone();
    let (name, hit) = damage(&mut damaged, kind, how, rng);
    println!("{how:?} in {name} at {:?}..={:?}", hit.first(), hit.last());
    let disk = disk_with(&damaged);
    let start = match Contents::of(&disk) {
        Err(Error::NewerFormat { .. }) if hit.iter().any(|at| VERSION.contains(at)) => {
            return false;
        }
        start => start,
    };
    let found = survey(&disk).unwrap();
    assert!(files(&disk) == damaged, "a survey changed the folder");
    match start {
        Ok(contents) => {
            let closing_batch = used(&stopped.files, ".journal") - BATCH_HEADER_LEN;
            let is_tail = kind == ".journal" && hit.last() >= Some(&closing_batch);
            assert!(contents == *truth || is_tail && stopped.states.contains(&contents));
            assert!(found.faults.is_empty(), "{:?}", found.faults);
            return false;
        }
        Err(error) => assert!(names(&error, &name), "{error}"),
    }
    assert!(names(&found.faults[0].error, &name), "{:?}", found.faults);

    let told = losses(&found);
    let is_guess = found.faults.iter().any(|fault| fault.is_guess);
    found.rebuild("the report").unwrap();
    assert!(survey(&disk).unwrap().faults.is_empty());
    let kept = Contents::of(&disk).unwrap();
    let repaired = files(&disk);
    let aside = |(other, bytes): (&String, _)| other.ends_with(&name) && damaged[&name] == bytes;
    assert!(how == Damage::Remove || repaired.iter().map(|(n, b)| (n, &b[..])).any(aside));

    let was_there = |is_in: &dyn Fn(&Contents) -> bool| stopped.states.iter().rev().any(is_in);
    assert!(kept.messages.iter().all(|(k, it)| was_there(&|s| s.messages.get(k) == Some(it))));
    assert!(kept.entries.iter().all(|(k, it)| was_there(&|s| s.entries.get(k) == Some(it))));
    let lost = differences(truth, &kept);
    let is_told = |(loss, count): (&Loss, &u64)| told.get(loss) >= Some(count);
    let is_vague = told.contains_key(&Loss::Unknown) || is_guess && !told.is_empty();
    assert!(is_vague || lost.iter().all(is_told), "{lost:?} {told:?}");

    if kind != "checkpoint" {
        let holds =
            |message: &[u8]| stopped.files[&name].windows(16).any(|it| message[..16] == *it);
        let mut gone = truth.messages.iter().filter(|(key, _)| !kept.messages.contains_key(key));
        assert!(gone.all(|(_, message)| holds(message)), "a message of another file is gone");
    }
    if how == Damage::FlipBit && kind != "checkpoint" {
        assert!(lost.len() <= 1, "one bit took more than its batch or block: {lost:?}");
    }
    true
}

#[test]
fn damage_anywhere_is_reported_and_a_repair_keeps_the_rest() {
    let damages =
        [Damage::FlipBit, Damage::FlipBit, Damage::Zero, Damage::Garble, Damage::Truncate];
    for seed in seeds(2) {
        println!("seed {seed}");
        let stopped = Stopped::new(seed);
        let mut rng = Rng::with_seed(seed);
        for kind in KINDS {
            let damages = damages.into_iter().cycle().take(49).chain([Damage::Remove]);
            let mattered = damages.filter(|how| damage_and_repair(&stopped, kind, *how, &mut rng));
            assert!(mattered.count() >= 10, "the damage to {kind} is mostly harmless");
        }
    }
}

#[test]
fn a_damaged_row_of_the_checkpoint_takes_no_other_along() {
    let Stopped { mut files, states } = Stopped::new(0);
    let truth = states.last().unwrap();
    let bytes = files.get_mut("checkpoint").unwrap();
    let places = |bytes: &[u8], value: &[u8]| -> Vec<_> {
        (0..bytes.len()).filter(|at| bytes[*at..].starts_with(value)).collect()
    };
    let (key, value) = truth.entries.iter().find(|it| !places(bytes, it.1).is_empty()).unwrap();
    places(bytes, value).into_iter().for_each(|at| bytes[at] ^= 1);

    let disk = disk_with(&files);
    let found = survey(&disk).unwrap();
    assert_eq!(losses(&found).get(&Loss::Entry(key.clone())), Some(&1));
    found.rebuild("").unwrap();
    let lost = differences(truth, &Contents::of(&disk).unwrap());
    assert_eq!(lost, [(Loss::Entry(key.clone()), 1)].into());
}

#[test]
fn a_torn_or_zeroed_tail_opens_with_every_batch_before_it() {
    let mut history = History::new(0);
    let mut ends = Vec::new();
    for _ in 0..8 {
        history.run(1);
        ends.push(used(&files(&history.disk), ".journal"));
    }
    let whole = files(&history.disk);
    let journal = whole.keys().find(|name| name.ends_with(".journal")).unwrap();
    for cut in (ends[0]..ends[7]).step_by(13) {
        let mut torn = whole.clone();
        let bytes = torn.get_mut(journal).unwrap();
        if cut % 2 == 0 {
            bytes.truncate(cut)
        } else {
            bytes[cut..].fill(0)
        }
        let whole_batches = ends.iter().filter(|end| **end <= cut).count();
        assert!(Contents::of(&disk_with(&torn)).unwrap() == history.states[whole_batches]);
    }
}

fn repair(disk: &SimulatedDisk) -> ferrymq_store::Result<()> {
    finish_repair(Arc::new(disk.clone()))?;
    let found = survey(disk)?;
    if found.faults.is_empty() { Ok(()) } else { found.rebuild("").map(drop) }
}

#[test]
fn a_repair_that_is_cut_short_anywhere_can_be_run_again() {
    let mut damaged = Stopped::new(0).files;
    for (name, bytes) in &mut damaged {
        bytes[1000] ^= u8::from(name.ends_with(".journal") || name.ends_with("2.pack"));
    }
    let whole = disk_with(&damaged);
    let before = whole.changes();
    repair(&whole).unwrap();
    let expected = Contents::of(&whole).unwrap();

    for cut in 0..whole.changes() - before {
        println!("cut after {cut} changes");
        let disk = disk_with(&damaged);
        disk.fail_after(cut);
        _ = repair(&disk);
        let disk = disk.after_power_cut(cut);
        assert!(Contents::of(&disk).map_or_else(|error| error.is_damage(), |it| it == expected));
        repair(&disk).unwrap();
        assert!(Contents::of(&disk).unwrap() == expected);
    }
}

#[test]
fn one_file_of_a_newer_format_has_everything_refused_untouched() {
    let stopped = Stopped::new(0);
    for kind in KINDS {
        let mut newer = stopped.files.clone();
        newer.iter_mut().find(|(name, _)| name.ends_with(kind)).unwrap().1[VERSION.end - 1] = 4;
        let disk = disk_with(&newer);
        let before = disk.changes();
        let shared = Arc::new(disk.clone()) as Arc<dyn Disk>;
        for refusal in [
            open(&disk).err(),
            survey(&disk).err(),
            check_format(shared.clone()).err(),
            finish_repair(shared.clone()).err(),
            Snapshot::of_stopped(shared).err(),
        ] {
            assert!(matches!(refusal, Some(Error::NewerFormat { found: 4, .. })), "{refusal:?}");
        }
        assert_eq!(disk.changes(), before);
    }
}
