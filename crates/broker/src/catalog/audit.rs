//! What a [`Survey`] of a data folder means to the broker: whether its entries and messages decode,
//! what the losses were by name, and how to mend what they left dangling.

use std::collections::{BTreeSet, HashMap};
use std::iter;
use std::sync::Arc;

use bytes::BufMut;
use ferrymq_store::{Appended, Id, Log, Loss, OnCommit, Position, Read, Records, Replay, Survey};

use super::{Definition, Recovery, VhostSpec};
use crate::codec::Cursor;
use crate::entry::{Entry, Kind};
use crate::queue::{Identity, QueueHandle, Stored, split_lane_id};
use crate::schedule::{BUCKET_IDS, Postponed};
use crate::{
    Broker, Message, Properties, QueueSpec, QueueType, Settings, SystemClock, Timestamp,
    UnreadableEntry,
};

/// Where messages go whose queue is lost. Nobody has permissions there, since nobody knows who had.
const RESCUE_VHOST: &str = "rescued";

/// Whether these bytes are a message that `lane` could hold.
pub fn is_message(lane: Id, bytes: &[u8]) -> bool {
    let message = if BUCKET_IDS.contains(&lane.boot) {
        Postponed::decode(bytes).map(|postponed| postponed.message)
    } else {
        Message::decode(bytes)
    };
    message.is_ok_and(|it| Properties::decode(it.encoded_properties()).is_ok())
}

/// Changes `survey` so that a broker opens it. Returns a line for each fault, loss and change, and
/// so none for a sound folder. An entry of an unknown kind is refused, not dropped.
///
/// A node of a cluster has its queues' definitions elsewhere, so there no message is an orphan.
pub fn audit(survey: &mut Survey, is_node: bool) -> Result<Vec<String>, UnreadableEntry> {
    let settings = Settings { seeds_defaults: false, ..Settings::default() };
    let (broker, _) =
        Broker::open(settings, Arc::new(NoLog), Replay::default(), Arc::new(SystemClock), [0; 32])?;
    let recovery = Recovery::new(&broker, Default::default());
    let mut audit = Audit { broker: &broker, recovery, survey, changes: Vec::new() };
    audit.recover_entries()?;
    let definitions = broker.catalog.read();
    let queues = definitions.vhosts.values().flat_map(|vhost| vhost.queues.values());
    let queues: HashMap<_, _> = queues.map(|queue| (queue.id, queue.clone())).collect();
    drop(definitions);
    if audit.has_losses() {
        if !is_node {
            audit.mend_backlogs(&queues);
        }
        // They may be an earlier stop's, and then call messages new that have been delivered.
        audit.survey.entries.remove(&Kind::Delivered.key(&[]));
    }

    let mut lines = Vec::new();
    for fault in &audit.survey.faults {
        lines.push(fault.error.to_string());
        let losses = fault.losses.iter().map(|(loss, count)| describe_loss(loss, *count, &queues));
        lines.extend(losses.map(|loss| format!("  lost: {loss}")));
        if fault.is_guess {
            lines.push("  (as far as the damaged bytes tell)".to_owned());
        }
    }
    lines.append(&mut audit.changes);
    Ok(lines)
}

struct Audit<'a> {
    /// Takes each entry as a start would.
    broker: &'a Broker,
    recovery: Recovery<'a>,
    survey: &'a mut Survey,
    changes: Vec<String>,
}

impl Audit<'_> {
    /// Without any, what dangles harmlessly is no damage: a crash amid a deletion may leave that.
    fn has_losses(&self) -> bool {
        !self.survey.faults.is_empty() || !self.changes.is_empty()
    }

    fn recover_entries(&mut self) -> Result<(), UnreadableEntry> {
        for (key, value) in std::mem::take(&mut self.survey.entries) {
            let Ok(entry) = Entry::new(&key, &value) else {
                return Err(UnreadableEntry { key });
            };
            let is_wanted = !self.has_losses() || self.provide_for(entry);
            if !(is_wanted && self.keep(key.clone(), value)) {
                let entry = describe_entry(&key);
                self.changes.push(format!("dropped: {entry}, which is malformed or dangles"));
            }
        }
        Ok(())
    }

    fn keep(&mut self, key: Vec<u8>, value: Vec<u8>) -> bool {
        let is_recovered = self.broker.recover(&mut self.recovery, &key, &value).is_ok();
        self.survey.entries.extend(is_recovered.then_some((key, value)));
        is_recovered
    }

    /// Makes again what `entry` belongs to. False if it is better dropped.
    fn provide_for(&mut self, mut entry: Entry) -> bool {
        let is_in_vhost = entry.kind as u8 > Kind::Vhost as u8;
        let (true, Ok(vhost), Ok(name)) = (is_in_vhost, entry.name(), entry.name()) else {
            return true;
        };
        self.provide_vhost(vhost);
        match entry.kind {
            // A later user of that name must not inherit them.
            Kind::Permissions | Kind::TopicPermissions => {
                return self.broker.catalog.read().users.contains_key(name);
            }
            Kind::Subscription | Kind::Received | Kind::Flight | Kind::Owed => {
                let (key, mut value) =
                    (Kind::Session.key(&[vhost.as_bytes(), name.as_bytes()]), Vec::new());
                // It lasts until its client comes back and says otherwise.
                value.put_u32(u32::MAX);
                value.put_u64(0);
                self.provide(key, value);
            }
            _ => {}
        }
        true
    }

    fn provide(&mut self, key: Vec<u8>, value: Vec<u8>) {
        if !self.survey.entries.contains_key(&key) {
            self.changes.push(format!("made: {}, with default settings", describe_entry(&key)));
            self.keep(key, value);
        }
    }

    fn provide_definition(&mut self, definition: &Definition) {
        if let Some(key) = definition.key(false) {
            self.provide(key, definition.value(self.broker));
        }
    }

    fn provide_vhost(&mut self, name: &str) {
        let (spec, created) = (VhostSpec::default(), Timestamp::default());
        self.provide_definition(&Definition::Vhost { name: name.into(), spec, created });
    }

    fn mend_backlogs(&mut self, queues: &HashMap<Id, QueueHandle>) {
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
        self.provide_vhost(RESCUE_VHOST);
        let (vhost, name) = (RESCUE_VHOST.into(), rescue_name(id).into());
        let spec = QueueSpec { durable: true, ..QueueSpec::default() };
        let identity = Identity { id, vhost, name, spec, owner: None };
        let queue = self.broker.new_queue(identity, None, Stored::default());
        self.provide_definition(&Definition::Queue(queue));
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

fn describe_entry(key: &[u8]) -> String {
    let Ok(entry) = Entry::new(key, &[]) else { return "an entry of no known kind".to_owned() };
    let mut parts: Cursor = entry.key;
    let parts: Vec<_> = iter::from_fn(|| parts.bytes().ok()).map(String::from_utf8_lossy).collect();
    // With the part of the key that names it.
    let (noun, name) = match entry.kind {
        Kind::Seeded => ("the note that the defaults were made", None),
        Kind::Delivered | Kind::Attempts => ("a note of which messages were delivered", None),
        Kind::Lifetimes => ("a note that a queue's messages expire", None),
        Kind::Progress | Kind::Node | Kind::Claim => ("a note of a cluster's", None),
        Kind::Parameter => ("global parameter", Some(0)),
        Kind::User => ("user", Some(0)),
        Kind::Vhost => ("vhost", Some(0)),
        Kind::Permissions => ("the permissions of user", Some(1)),
        Kind::TopicPermissions => ("topic permissions of user", Some(1)),
        Kind::Policy => ("policy", Some(2)),
        Kind::Exchange => ("exchange", Some(1)),
        Kind::Topic => ("JMS topic", Some(1)),
        Kind::Queue => ("queue", Some(1)),
        Kind::ExpiryHold => ("the hold on the expiry of queue", Some(1)),
        Kind::Declarer => ("a note of who declared a queue or an exchange in vhost", Some(0)),
        Kind::Binding => ("a binding from exchange", Some(1)),
        Kind::Retained => ("the retained message of topic", Some(1)),
        Kind::Session => ("the session of MQTT client", Some(1)),
        Kind::Subscription | Kind::Owed => ("a subscription of MQTT client", Some(1)),
        Kind::Received | Kind::Flight => ("a message in flight of MQTT client", Some(1)),
        Kind::Will => ("the will of MQTT client", Some(1)),
        Kind::Prepared => ("a prepared transaction in vhost", Some(0)),
    };
    match name.and_then(|part| Some((part, parts.get(part)?))) {
        None => noun.to_owned(),
        Some((0, name)) => format!("{noun} '{name}'"),
        Some((_, name)) => format!("{noun} '{name}' in vhost '{}'", parts[0]),
    }
}

/// Under a broker that only decodes.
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

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use ferrymq_store::disk::RealDisk;

    use super::*;

    /// `tests/support/data_folders.py` makes a sample, and says what a new kind needs.
    #[test]
    fn the_sample_folders_have_every_kind_of_entry_and_message() {
        let samples = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/samples/data");
        let (mut kinds, stored) = (BTreeSet::new(), RefCell::new(Vec::new()));
        for folder in std::fs::read_dir(samples).unwrap() {
            let disk = Arc::new(RealDisk::inspect(&folder.unwrap().path()).unwrap());
            let note = |lane, bytes: &[u8]| {
                stored.borrow_mut().push((lane, bytes.to_vec()));
                is_message(lane, bytes)
            };
            let mut survey = Survey::take(disk, note).unwrap();
            assert_eq!(audit(&mut survey, false).unwrap(), [""; 0]);
            kinds.extend(survey.entries.keys().map(|key| key[0]));
        }
        // Only a cluster has these, and its sample is in `tests/samples/cluster`.
        kinds.extend([Kind::Progress, Kind::Node, Kind::Claim].map(|kind| kind as u8));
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
