//! What a [`Survey`] of a data folder means to the broker: whether its entries and messages decode,
//! what the losses were by name, and how to repair what they left dangling.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bytes::BufMut;
use ferrymq_catalog::{Definition, VhostSpec};
use ferrymq_message::{Message, Properties, Timestamp};
use ferrymq_queue::{
    QueueHandle, QueueIdentity, QueueSpec, QueueType, StoredQueue, StoredQueues, split_lane_id,
};
use ferrymq_store::{
    Appended, Entry, EntryKind, EntryRead, Id, LocalLog, Log, Loss, OnCommit, Position, Read,
    Records, Replay, Survey, UnreadableEntry, describe_entry,
};
use ferrymq_task::SystemClock;

use crate::broker::{Broker, BrokerSetup};
use crate::delayed::BUCKET_IDS;
use crate::delayed::message::DelayedMessage;
use crate::edit::encode::{entry_key, entry_value};
use crate::settings::Settings;

/// Where messages go whose queue is lost. Nobody has permissions there, since nobody knows who had.
const RESCUE_VHOST: &str = "rescued";

/// Whether these bytes are a message that `lane` could hold.
pub fn is_stored_message(lane: Id, bytes: &[u8]) -> bool {
    let message = if BUCKET_IDS.contains(&lane.boot) {
        DelayedMessage::decode(bytes).map(|delayed| delayed.message)
    } else {
        Message::decode(bytes)
    };
    message.is_ok_and(|it| Properties::decode(it.encoded_properties()).is_ok())
}

/// Changes `survey` so that a broker opens it. Returns a line for each fault, loss and change, and
/// so none for a sound folder. An entry of an unknown kind is refused, not dropped.
///
/// A node of a cluster has its queues' definitions elsewhere, so there no message is an orphan.
pub fn plan_repair(survey: &mut Survey, is_node: bool) -> Result<Vec<String>, UnreadableEntry> {
    let settings = Settings { seeds_defaults: false, ..Settings::default() };
    let setup = BrokerSetup {
        settings,
        log: Arc::new(NoLog),
        clock: Arc::new(SystemClock),
        secret: [0; 32],
    };
    let (broker, _) = Broker::open(setup, Replay::default()).expect("there is nothing to read");
    let mut planner =
        Planner { broker: &broker, stored: StoredQueues::default(), survey, changes: Vec::new() };
    planner.recover_entries()?;
    let queues: HashMap<_, _> =
        broker.catalog.read().queues.values().map(|it| (it.id, it.clone())).collect();
    if planner.has_losses() {
        if !is_node {
            planner.repair_backlogs(&queues);
        }
        // The delivery marks may be those of an earlier stop, and would then pass delivered
        // messages off as new.
        planner.survey.entries.remove(&EntryKind::Delivered.key(&[]));
    }

    let mut lines = Vec::new();
    for fault in &planner.survey.faults {
        lines.push(fault.error.to_string());
        let losses = fault.losses.iter().map(|(loss, count)| describe_loss(loss, *count, &queues));
        lines.extend(losses.map(|loss| format!("  lost: {loss}")));
        if fault.is_guess {
            lines.push("  (as far as the damaged bytes tell)".to_owned());
        }
    }
    lines.append(&mut planner.changes);
    Ok(lines)
}

struct Planner<'a> {
    /// This broker takes each entry as a start would.
    broker: &'a Broker,
    stored: StoredQueues,
    survey: &'a mut Survey,
    changes: Vec<String>,
}

impl Planner<'_> {
    /// Whether anything was lost. If not, what dangles harmlessly is no damage: a crash amid a
    /// deletion may leave that.
    fn has_losses(&self) -> bool {
        !self.survey.faults.is_empty() || !self.changes.is_empty()
    }

    fn recover_entries(&mut self) -> Result<(), UnreadableEntry> {
        for (key, value) in std::mem::take(&mut self.survey.entries) {
            let Ok(entry) = Entry::new(&key, &value) else {
                return Err(UnreadableEntry { key });
            };
            let is_wanted = !self.has_losses() || self.ensure_parents(entry);
            if !(is_wanted && self.keep(key.clone(), value)) {
                let entry = describe_entry(&key);
                self.changes.push(format!("dropped: {entry}, which is malformed or dangles"));
            }
        }
        Ok(())
    }

    fn keep(&mut self, key: Vec<u8>, value: Vec<u8>) -> bool {
        let is_recovered = Entry::new(&key, &value)
            .and_then(|entry| self.broker.recover_entry(entry, &mut self.stored))
            .is_ok();
        if is_recovered {
            self.survey.entries.insert(key, value);
        }
        is_recovered
    }

    /// Makes again what `entry` belongs to. Returns false if the entry is better dropped.
    fn ensure_parents(&mut self, mut entry: Entry) -> bool {
        let is_in_vhost = entry.kind as u8 > EntryKind::Vhost as u8;
        if !is_in_vhost {
            return true;
        }
        let Ok(vhost) = entry.name() else { return true };
        let Ok(name) = entry.name() else { return true };
        self.ensure_vhost(vhost);
        match entry.kind {
            // A later user of that name must not inherit them.
            EntryKind::Permissions | EntryKind::TopicPermissions => {
                return self.broker.catalog.read().users.contains_key(name);
            }
            EntryKind::Subscription
            | EntryKind::Received
            | EntryKind::InFlight
            | EntryKind::PendingRetained => {
                let key = EntryKind::Session.key(&[vhost.as_bytes(), name.as_bytes()]);
                let mut value = Vec::new();
                // The session lasts until its client comes back and says otherwise.
                value.put_u32(u32::MAX);
                value.put_u64(0);
                self.ensure_entry(key, value);
            }
            _ => {}
        }
        true
    }

    fn ensure_entry(&mut self, key: Vec<u8>, value: Vec<u8>) {
        if !self.survey.entries.contains_key(&key) {
            self.changes.push(format!("made: {}, with default settings", describe_entry(&key)));
            self.keep(key, value);
        }
    }

    fn ensure_definition(&mut self, definition: &Definition) {
        let replication = &*self.broker.replication;
        if let Some(key) = entry_key(definition, replication) {
            self.ensure_entry(key, entry_value(definition, replication));
        }
    }

    fn ensure_vhost(&mut self, name: &str) {
        let spec = VhostSpec::default();
        let created = Timestamp::default();
        self.ensure_definition(&Definition::Vhost { name: name.into(), spec, created });
    }

    fn repair_backlogs(&mut self, queues: &HashMap<Id, QueueHandle>) {
        let lanes = self.survey.backlogs().into_keys().filter(|it| !BUCKET_IDS.contains(&it.boot));
        for id in lanes.map(|lane| split_lane_id(lane).0).collect::<BTreeSet<_>>() {
            match queues.get(&id) {
                None => self.rescue(id),
                Some(queue) if queue.spec.queue_type() == QueueType::Stream => {
                    if let moved @ 1.. = self.survey.close_gaps(id) {
                        self.changes.push(format!(
                            "renumbered: {moved} message(s) of {}, to close a gap in its offsets",
                            describe_lane(id, queues)
                        ));
                    }
                }
                Some(_) => {}
            }
        }
    }

    fn rescue(&mut self, id: Id) {
        self.ensure_vhost(RESCUE_VHOST);
        let name = rescue_name(id).into();
        let spec = QueueSpec { durable: true, ..QueueSpec::default() };
        let identity = QueueIdentity::new(id, RESCUE_VHOST.into(), name, spec, None);
        let queue = QueueHandle::Local(self.broker.new_local_queue(
            identity,
            StoredQueue::default(),
            self.broker.context.clone(),
        ));
        self.ensure_definition(&Definition::Queue(queue));
    }
}

fn rescue_name(queue: Id) -> String {
    format!("lost-{:x}-{:x}", queue.boot, queue.serial)
}

fn describe_loss(loss: &Loss, count: u64, queues: &HashMap<Id, QueueHandle>) -> String {
    match loss {
        Loss::Messages(lane) => {
            format!("up to {count} message(s) of {}", describe_lane(*lane, queues))
        }
        Loss::Settlements(lane) => format!(
            "acknowledgements in {}, whose messages may come again",
            describe_lane(*lane, queues)
        ),
        Loss::Entry(key) => format!("{}, or a change to it", describe_entry(key)),
        Loss::Unknown => "messages or definitions that cannot be named, if any".to_owned(),
    }
}

fn describe_lane(lane: Id, queues: &HashMap<Id, QueueHandle>) -> String {
    let (id, _) = split_lane_id(lane);
    match queues.get(&id) {
        _ if BUCKET_IDS.contains(&lane.boot) => "those that are delayed".to_owned(),
        Some(queue) => format!("queue '{}' in vhost '{}'", queue.name, queue.vhost),
        None => format!("a deleted or lost queue ({})", rescue_name(id)),
    }
}

/// The log of a broker that only decodes.
struct NoLog;

impl Log for NoLog {
    fn append(&self, _: &Records) -> Appended {
        Appended { position: Position::default(), congested: false }
    }

    fn committed(&self) -> Position {
        Position::default()
    }

    fn on_commit(&self, _: Position, _: OnCommit) {}

    fn read(&self, _: Read) {}
}

impl LocalLog for NoLog {
    fn read_entries(&self, _: EntryRead) {}
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use ferrymq_store::disk::RealDisk;

    use super::*;

    /// `tests/support/data_folders.py` makes a sample, and says what a new kind needs.
    #[test]
    fn the_sample_folders_have_every_kind_of_entry_and_message() {
        let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/samples/data");
        let mut kinds = BTreeSet::new();
        let stored = RefCell::new(Vec::new());
        for folder in std::fs::read_dir(samples).unwrap() {
            let disk = Arc::new(RealDisk::inspect(&folder.unwrap().path()).unwrap());
            let note = |lane, bytes: &[u8]| {
                stored.borrow_mut().push((lane, bytes.to_vec()));
                is_stored_message(lane, bytes)
            };
            let mut survey = Survey::take(disk, note).unwrap();
            assert_eq!(plan_repair(&mut survey, false).unwrap(), [""; 0]);
            kinds.extend(survey.entries.keys().map(|key| key[0]));
        }
        // Only a cluster has these. The samples of its released formats are in `tests/samples/cluster`.
        kinds.extend(
            [
                EntryKind::Progress,
                EntryKind::Node,
                EntryKind::Claim,
                EntryKind::Outbox,
                EntryKind::OutboxProgress,
                EntryKind::InDoubt,
                EntryKind::Taken,
                EntryKind::SessionDefinition,
                EntryKind::Route,
            ]
            .map(|kind| kind as u8),
        );
        assert_eq!(kinds, (0..=u8::MAX).filter(|it| Entry::new(&[*it], &[]).is_ok()).collect());

        let (delayed, queued): (Vec<_>, Vec<_>) =
            stored.take().into_iter().partition(|(lane, _)| BUCKET_IDS.contains(&lane.boot));
        assert!(!delayed.is_empty());
        assert!(queued.iter().any(|(lane, _)| split_lane_id(*lane).1 > 0));
        assert_eq!(queued.iter().fold(0, |flags, (_, bytes)| flags | bytes[0]), 0b11_1111);
        let messages: Vec<_> = queued.iter().map(|it| Message::decode(&it.1).unwrap()).collect();
        for tag in 1..=5 {
            assert!(messages.iter().any(|it| it.extension(tag).is_some()), "extension {tag}");
        }
    }
}
