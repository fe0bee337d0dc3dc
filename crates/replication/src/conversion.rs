//! Where in a new cluster the contents of a single broker's store belong. Its classic queues stay
//! where they are, and that store becomes the first node's.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use ferrymq_broker::{SessionEntryNeeds, decode_queue_identity, is_delayed_bucket};
use ferrymq_catalog::NodeId;
use ferrymq_message::codec::{Cursor, Malformed};
use ferrymq_queue::{StoredQueues, split_lane_id};
use ferrymq_store::{Entry, EntryKind, Id, Records, Replay, UnreadableEntry};

use crate::catalog_log::RecordLog;
use crate::delivery_marks::mark_key;
use crate::members::{self, Members};
use crate::placement::Placement;

/// Any shard can have delayed messages. In a single one they keep their order.
const SHARD_OF_DELAYED: u16 = 0;

/// What one of the cluster's logs starts with.
#[derive(Default)]
pub struct LogContents {
    pub entries: BTreeMap<Vec<u8>, Vec<u8>>,
    /// The messages that are to be copied from the store, under the same ids and numbers.
    pub backlogs: Vec<(Id, Range<u64>)>,
}

pub struct Conversion {
    pub catalog: LogContents,
    pub shards: Vec<LogContents>,
    /// These records take all that out of the store.
    pub removal: Records,
    members: Members,
    shard_of_queue: HashMap<Id, u16>,
    /// Where each lane's undelivered messages start, if the broker had stopped cleanly.
    marks: HashMap<Id, u64>,
}

impl Conversion {
    /// `replay` is what the store holds, and `node` is the name that its node will have.
    pub fn plan(replay: &Replay, node: &str, shards: u16) -> Result<Self, UnreadableEntry> {
        let mut this = Self {
            catalog: LogContents::default(),
            shards: (0..shards).map(|_| LogContents::default()).collect(),
            removal: Records::default(),
            members: Members::new(node.into(), NodeId(0), shards),
            shard_of_queue: HashMap::new(),
            marks: HashMap::new(),
        };
        this.catalog.entries.insert(members::entry_key(node), Vec::new());
        // The queues come first, since entries of an earlier kind follow them to their shards.
        let is_queue = |key: &[u8]| key.first() == Some(&(EntryKind::Queue as u8));
        let (queues, others): (Vec<_>, Vec<_>) =
            replay.entries.iter().partition(|(key, _)| is_queue(key));
        for (key, value) in queues.into_iter().chain(others) {
            let placed = this.place_entry(key, value, replay);
            placed.map_err(|Malformed| UnreadableEntry { key: key.clone() })?;
        }
        for (lane, backlog) in &replay.backlogs {
            this.place_backlog(*lane, backlog.seqs.clone());
        }
        Ok(this)
    }

    fn place_entry(&mut self, key: &[u8], value: &[u8], replay: &Replay) -> Result<(), Malformed> {
        let mut entry = Entry::new(key, value)?;
        let mut value = value.to_vec();
        let log = match entry.kind {
            EntryKind::Queue => {
                let queue = decode_queue_identity(entry.name()?.into(), &mut entry)?;
                let placement = self.members.place(&queue);
                placement.encode_of_queue(&queue, &mut value);
                if let Placement::Shard(number) = placement {
                    self.shard_of_queue.insert(queue.id, number);
                }
                RecordLog::Catalog
            }
            EntryKind::Delivered => {
                self.marks.extend(StoredQueues::decode_delivered_marks(entry.value)?);
                RecordLog::ThisNode
            }
            EntryKind::Lifetimes | EntryKind::RequeueCounts => {
                let lane = Id::decode(&mut Cursor::new(entry.key.bytes()?))?;
                self.shard_of_lane(lane).map_or(RecordLog::ThisNode, RecordLog::Shard)
            }
            // Each shard that refers to one gets a copy.
            EntryKind::PooledMessage => {
                self.removal.delete(key);
                return Ok(());
            }
            _ => RecordLog::of(Some(key), &self.members),
        };
        let entries = match log {
            RecordLog::ThisNode => return Ok(()),
            RecordLog::Catalog => &mut self.catalog.entries,
            RecordLog::Shard(number) => &mut self.shards[usize::from(number)].entries,
        };
        self.removal.delete(key);
        let entry = Entry::new(key, &value)?;
        let needs =
            EntryKind::OF_SESSIONS.contains(&entry.kind).then(|| SessionEntryNeeds::of(entry));
        entries.insert(key.to_vec(), value);
        if let Some(SessionEntryNeeds { membership, pooled_message }) = needs.transpose()? {
            if let Some(key) = pooled_message.filter(|it| !entries.contains_key(it)) {
                entries.extend(replay.entries.get(&key).map(|message| (key, message.clone())));
            }
            self.catalog.entries.extend(membership.map(|key| (key, Vec::new())));
        }
        Ok(())
    }

    fn place_backlog(&mut self, lane: Id, seqs: Range<u64>) {
        let Some(number) = self.shard_of_lane(lane) else { return };
        let shard = &mut self.shards[usize::from(number)];
        let mark = self.marks.get(&lane).copied().unwrap_or(seqs.end);
        shard.entries.insert(EntryKind::Delivered.key(&[]), Vec::new());
        shard.entries.insert(mark_key(lane), mark.to_be_bytes().into());
        self.removal.settle(lane, seqs.clone());
        shard.backlogs.push((lane, seqs));
    }

    fn shard_of_lane(&self, lane: Id) -> Option<u16> {
        if is_delayed_bucket(lane) {
            return Some(SHARD_OF_DELAYED);
        }
        self.shard_of_queue.get(&split_lane_id(lane).0).copied()
    }
}
