//! The oracle: all that may be true of the broker, given what clients have asked and been told.
//!
//! A request widens what is possible, its acknowledgement narrows it, and whatever is then seen
//! must lie within it. The ledger knows nothing of how the broker works.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferrymq_task::Clock;

use crate::clients::SHARED_QUEUE;
use crate::repeats::AllowedRepeats;
use crate::workload::{
    EXPIRING, Message, Number, ON_TOPIC, PRIORITY, QUORUM, STREAM, To, is_session_queue,
};
use crate::world::{SimulatedClock, Topology};

/// A set of the places where one queue's copy of a message may be.
type Places = u8;
const UNSTORED: Places = 1;
const QUEUED: Places = 2;
const DEAD: Places = 4;
const GONE: Places = 8;

/// A delayed message is routed within this long of its time.
const DELAY_TICK: u64 = 16;

type Queue = &'static str;
pub(crate) type TransactionId = usize;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Settlement {
    Acknowledge,
    Reject,
}

struct QueueCopy {
    places: Places,
    /// If not, it is transient or its route was in doubt, and it may always be missing.
    is_promised: bool,
    keeps_order: bool,
    was_delivered: bool,
    /// Whether an MQTT client has taken it at QoS 2.
    was_received: bool,
    /// Whether it has been delivered with no mark that it is redelivered.
    was_unmarked: bool,
    may_be_rolled_back: bool,
    /// Whether no later audit may find it. An earlier delivery may still be on its way.
    is_gone_for_good: bool,
    /// How often a client has asked to settle it.
    settlements: usize,
    /// A transaction that publishes or settles it, and whose outcome is not known.
    in_doubt: Option<TransactionId>,
}

#[derive(Clone, Default)]
pub(crate) struct Transaction {
    /// The first is persistent and not delayed, so it shows whether the transaction took effect.
    pub published: Vec<Number>,
    pub settled: Vec<(Queue, Number, Settlement)>,
    is_in_doubt: bool,
    is_committed: bool,
}

/// What a restarted broker holds in a queue and among that queue's dead letters, in order.
#[derive(Default)]
pub(crate) struct Contents {
    pub queued: Vec<Number>,
    pub dead: Vec<Number>,
    /// How many more an MQTT session may have in flight.
    pub unseen: usize,
}

pub(crate) struct Ledger {
    clock: Arc<SimulatedClock>,
    /// If so, what one request does in several queues takes effect together, and requests take
    /// effect in the order in which they were sent.
    has_one_log: bool,
    repeats: AllowedRepeats,
    /// The last message that had been written when a node was last lost.
    last_before_loss: Number,
    /// The messages whose publishers have had no answer on their present connections.
    unanswered: BTreeSet<Number>,
    prints: bool,
    messages: Vec<Message>,
    copies: BTreeMap<(Number, Queue), QueueCopy>,
    transactions: Vec<Transaction>,
    /// The values that each definition may have. Zero is none, as for one that is not listed.
    definitions: BTreeMap<String, Vec<u64>>,
    /// The queues of MQTT sessions, and whether each is surely bound to the topic.
    pub subscriptions: BTreeMap<Queue, bool>,
    /// How many clients take from each queue. Only one that is alone sees it in order.
    pub consumers: BTreeMap<Queue, usize>,
    /// The start of the stream, as far as anybody has read it.
    stream: Vec<Number>,
    last_delivered: BTreeMap<(Queue, OrderingKey), Number>,
}

/// Messages keep their order among those of one publisher and priority. MQTT orders each QoS apart.
type OrderingKey = (&'static str, u8, bool);

/// In these a message may become a dead letter at any time.
fn stored_in(queue: Queue) -> Places {
    if [EXPIRING, QUORUM].contains(&queue) { QUEUED | DEAD } else { QUEUED }
}

impl Settlement {
    fn place(self) -> Places {
        if self == Self::Acknowledge { GONE } else { DEAD }
    }
}

impl Ledger {
    pub(crate) fn new(clock: Arc<SimulatedClock>, topology: Topology, prints: bool) -> Self {
        Self {
            clock,
            has_one_log: topology == Topology::OneMachine,
            repeats: AllowedRepeats::default(),
            last_before_loss: 0,
            unanswered: BTreeSet::new(),
            prints,
            messages: Vec::new(),
            copies: BTreeMap::new(),
            transactions: Vec::new(),
            definitions: BTreeMap::new(),
            subscriptions: BTreeMap::new(),
            consumers: BTreeMap::new(),
            stream: Vec::new(),
            last_delivered: BTreeMap::new(),
        }
    }

    pub(crate) fn note_shard_move(&mut self) {
        self.repeats.note_move(self.messages.len() as Number);
    }

    pub(crate) fn note_node_loss(&mut self) {
        self.note_shard_move();
        self.last_before_loss = self.messages.len() as Number;
    }

    /// In a cluster, what that client has had no answer for may arrive after what it sends next.
    pub(crate) fn note_cut(&mut self, client: &'static str) {
        let is_own = |number: &Number| self.messages[*number as usize - 1].publisher == client;
        for number in self.unanswered.extract_if(.., is_own).collect::<Vec<_>>() {
            if !self.has_one_log {
                self.copies_of(number).for_each(|(_, copy)| copy.keeps_order = false);
            }
        }
    }

    /// Gives a new message its number. It is nowhere until it is [sent](Self::send).
    pub(crate) fn write(&mut self, message: Message) -> Message {
        let queues: Vec<_> = match message.to {
            To::Queue(queue) => vec![(queue, true)],
            To::Topic => ON_TOPIC
                .map(|it| (it, true))
                .into_iter()
                .chain(self.subscriptions.clone())
                .collect(),
        };
        self.write_to(message, &queues)
    }

    /// With each queue goes whether the message is sure to be routed there.
    pub(crate) fn write_to(&mut self, message: Message, queues: &[(Queue, bool)]) -> Message {
        let message = Message { number: self.messages.len() as u64 + 1, ..message };
        for &(queue, is_sure) in queues {
            let copy = QueueCopy {
                places: UNSTORED,
                is_promised: is_sure && message.is_persistent,
                keeps_order: message.due.is_none(),
                was_delivered: false,
                was_received: false,
                was_unmarked: false,
                may_be_rolled_back: false,
                is_gone_for_good: false,
                settlements: 0,
                in_doubt: None,
            };
            self.copies.insert((message.number, queue), copy);
        }
        self.note(format_args!("wrote {message:?}"));

        self.unanswered.insert(message.number);
        self.messages.push(message);
        message
    }

    pub(crate) fn send(&mut self, number: Number) {
        for (queue, copy) in self.copies_of(number).filter(|(_, it)| it.places & UNSTORED != 0) {
            copy.places |= stored_in(queue);
        }
    }

    pub(crate) fn confirm(&mut self, number: Number) {
        self.note(format_args!("confirmed m{number}"));
        self.unanswered.remove(&number);
        self.copies_of(number).for_each(|(_, copy)| copy.narrow(!UNSTORED));
    }

    pub(crate) fn deliver(&mut self, queue: Queue, number: Number) {
        self.note(format_args!("{queue} delivered m{number}"));
        // Nothing of a transaction is delivered before its sync, and nothing that it settled after.
        if let Some(id) = self.copy(queue, number).in_doubt {
            let is_committed = self.transactions[id].published.contains(&number);
            // In a cluster the delivery may be older than the one that the transaction settles.
            if is_committed || self.has_one_log {
                self.conclude(id, is_committed);
            }
        }
        assert!(
            !self.copy(queue, number).was_received,
            "{queue} delivered m{number} twice at QoS 2"
        );
        self.expect(queue, number, QUEUED);
        let message = self.message(number);
        let may_be_older = !self.has_one_log && self.copy(queue, number).in_doubt.is_some();
        let may_repeat = may_be_older || self.repeats.may_be_delivered_again(number);
        // In a cluster a client's last connection may hold messages for a while, except in MQTT.
        let is_alone = self.consumers[queue] == 1
            && (self.has_one_log || (is_session_queue(queue) && number > self.last_before_loss));
        let copy = self.copy(queue, number);
        if !may_repeat {
            copy.places &= UNSTORED;
        }
        copy.places |= stored_in(queue);
        if !std::mem::replace(&mut copy.was_delivered, true) && copy.keeps_order && is_alone {
            let key = (message.publisher, message.priority, message.is_held_back);
            let last = self.last_delivered.insert((queue, key), number);
            assert!(last < Some(number), "{queue} delivered m{number} out of order");
        }
        let is_synced = message.is_held_back || [QUORUM, STREAM].contains(&queue);
        if is_synced && self.has_one_log {
            self.confirm(number);
        } else if is_synced {
            self.copy(queue, number).narrow(!UNSTORED);
        }
    }

    /// The application has it now, and must never be given it again.
    pub(crate) fn receive_once(&mut self, queue: Queue, number: Number) {
        self.confirm_settled(queue, number, Settlement::Acknowledge);
        self.copy(queue, number).was_received = true;
    }

    /// A delivery that is not marked as redelivered is the first, unless a rollback has made it anew.
    pub(crate) fn check_first_delivery(&mut self, queue: Queue, number: Number) {
        let copy = self.copy(queue, number);
        let is_repeat = std::mem::replace(&mut copy.was_unmarked, true) && !copy.may_be_rolled_back;
        assert!(!is_repeat, "{queue} delivered m{number} again, and not as redelivered");
    }

    /// Every reader of the stream starts at its first message, and must find the same at each place.
    pub(crate) fn see_in_stream(&mut self, index: usize, number: Number) {
        match self.stream.get(index) {
            Some(known) => assert_eq!(*known, number, "the stream has changed at place {index}"),
            None => self.stream.push(number),
        }
    }

    pub(crate) fn settle(&mut self, queue: Queue, number: Number, settlement: Settlement) {
        let copy = self.copy(queue, number);
        copy.places |= settlement.place();
        copy.settlements += 1;
    }

    pub(crate) fn confirm_settled(&mut self, queue: Queue, number: Number, settlement: Settlement) {
        self.note(format_args!("{queue} confirmed {settlement:?} of m{number}"));
        if !self.repeats.may_be_delivered_again(number) {
            self.copy(queue, number).narrow(settlement.place());
        }
    }

    /// For a settlement in a transaction, or with a STOMP receipt of its own. Not even a move of
    /// its queue undoes such an acknowledgement.
    pub(crate) fn confirm_strictly(
        &mut self,
        queue: Queue,
        number: Number,
        settlement: Settlement,
    ) {
        self.confirm_settled(queue, number, settlement);
        self.copy(queue, number).is_gone_for_good = true;
    }

    /// All that a queue has been sent so far, and that may be there.
    pub(crate) fn sent_to(&self, queue: Queue) -> Vec<Number> {
        let there =
            self.copies.iter().filter(|(key, it)| key.1 == queue && it.places & QUEUED != 0);
        there.map(|((number, _), _)| *number).collect()
    }

    /// The rollback of a prepared transaction puts a message at the end of its queue.
    pub(crate) fn exempt_from_order(&mut self, queue: Queue, number: Number) {
        let copy = self.copy(queue, number);
        (copy.keeps_order, copy.may_be_rolled_back) = (false, true);
    }

    pub(crate) fn reserve(&mut self) -> TransactionId {
        self.transactions.push(Transaction::default());
        self.transactions.len() - 1
    }

    pub(crate) fn enter(&mut self, id: TransactionId, transaction: Transaction) {
        let Transaction { published, settled, .. } = &transaction;
        self.note(format_args!("transaction {id} publishes {published:?}, settles {settled:?}"));
        self.transactions[id] = transaction;
    }

    pub(crate) fn confirm_commit(&mut self, id: TransactionId) {
        self.conclude(id, true);
        assert!(self.transactions[id].is_committed, "transaction {id} is lost, or a part of it");
        for number in &self.transactions[id].published {
            self.unanswered.remove(number);
        }

        for (queue, number, settlement) in self.transactions[id].settled.clone() {
            self.confirm_strictly(queue, number, settlement);
        }
    }

    pub(crate) fn ask_commit(&mut self, id: TransactionId) {
        let Transaction { published, settled, is_committed: false, .. } =
            self.transactions[id].clone()
        else {
            return;
        };
        self.transactions[id].is_in_doubt = true;
        let in_doubt = Some(id);
        for number in published {
            self.send(number);
            self.copies_of(number).for_each(|(_, copy)| copy.in_doubt = in_doubt);
        }
        for (queue, number, settlement) in settled {
            self.settle(queue, number, settlement);
            self.copy(queue, number).in_doubt = in_doubt;
            // Another log than the one that decides holds it in doubt, and may have to put it back.
            if !self.has_one_log {
                self.exempt_from_order(queue, number);
            }
        }
    }

    /// What holds for one part of a transaction has to hold for all.
    fn conclude(&mut self, id: TransactionId, is_committed: bool) {
        let transaction = &mut self.transactions[id];
        if !std::mem::take(&mut transaction.is_in_doubt) {
            return;
        }
        transaction.is_committed = is_committed;
        let Transaction { published, settled, .. } = transaction.clone();
        self.note(format_args!("transaction {id} is committed: {is_committed}"));
        for number in published {
            for (_, copy) in self.copies_of(number) {
                copy.in_doubt = None;
                copy.narrow(if is_committed { !UNSTORED } else { UNSTORED });
            }
        }
        for (queue, number, settlement) in settled {
            self.copy(queue, number).in_doubt = None;
            if is_committed {
                self.confirm_strictly(queue, number, settlement);
            } else if self.has_one_log || self.copy(queue, number).settlements == 1 {
                self.copy(queue, number).narrow(UNSTORED | stored_in(queue));
            }
        }
    }

    /// Returns the values that it may have had before. Only one client changes each definition.
    pub(crate) fn ask(&mut self, definition: &str, value: u64) -> Vec<u64> {
        let before = self.values(definition).clone();
        self.values(definition).push(value);
        before
    }

    /// A session that resumes makes the queue of a subscription again, if that is missing.
    pub(crate) fn resume(&mut self, subscription: &str, queue: &str) {
        if !self.has_one_log && self.values(subscription).contains(&1) {
            self.ask(queue, 1);
        }
    }

    /// The broker has said that it is so, and must stand by that.
    pub(crate) fn learn(&mut self, definition: &str, value: u64) {
        self.note(format_args!("{definition} is {value}"));
        let values = self.values(definition);
        let fault = if value == 0 { "is lost" } else { "has come back" };
        assert!(values.contains(&value), "{definition} {fault}: it is {value}, not in {values:?}");
        *values = vec![value];
    }

    pub(crate) fn audit_definitions(&mut self, found: &BTreeMap<String, u64>) {
        for definition in self.definitions.keys().cloned().collect::<Vec<_>>() {
            self.learn(&definition, found.get(&definition).copied().unwrap_or(0));
        }
    }

    /// Holds all that a broker has, which is synced and has no client, against the ledger.
    pub(crate) fn audit(&mut self, found: &BTreeMap<Queue, Contents>, prepared: &[TransactionId]) {
        let mut places = BTreeMap::new();
        let mut place = |queue, number, place| {
            let found: &mut Places = places.entry((number, queue)).or_default();
            assert!(*found == 0, "m{number} is there twice, in {queue} or its dead letters");
            *found |= place;
        };
        for (&queue, Contents { queued, dead, .. }) in found {
            self.note(format_args!("{queue} has {queued:?} and dead {dead:?}"));
            queued.iter().for_each(|number| place(queue, *number, QUEUED));
            dead.iter().for_each(|number| place(queue, *number, DEAD));
        }
        for (queue, number, _) in prepared.iter().flat_map(|id| &self.transactions[*id].settled) {
            place(queue, *number, QUEUED);
        }
        for (&queue, Contents { queued, .. }) in found {
            self.check_order(queue, queued);
        }
        for (index, number) in found[STREAM].queued.iter().enumerate() {
            self.see_in_stream(index, *number);
        }
        for id in 0..self.transactions.len() {
            if let Some(is_committed) = self.outcome_of(id, &places) {
                self.conclude(id, is_committed);
            }
        }
        for (&(number, queue), &place) in &places {
            self.expect(queue, number, place);

            let copy = self.copy(queue, number);
            let is_back = copy.is_gone_for_good && place & QUEUED != 0;
            assert!(!is_back, "m{number} is in {queue}, but its acknowledgement was confirmed");
            copy.places = place;
            copy.narrow(place);
            copy.places |= if place & QUEUED != 0 { stored_in(queue) } else { 0 };
        }
        let mut unseen: BTreeMap<_, _> = found.iter().map(|(key, it)| (*key, it.unseen)).collect();
        let now = self.clock.now().0;
        for (&(number, queue), copy) in &mut self.copies {
            let is_waiting =
                self.messages[number as usize - 1].due.is_some_and(|due| now < due + DELAY_TICK);
            if is_waiting || places.contains_key(&(number, queue)) {
                continue;
            }
            let may_be_missing = copy.places & (UNSTORED | GONE) != 0 || copy.was_received;
            let unseen = unseen.entry(queue).or_default();
            if found.get(queue).is_some_and(|it| it.unseen > 0) && (may_be_missing || *unseen > 0) {
                *unseen -= usize::from(!may_be_missing);
                continue;
            }
            assert!(may_be_missing, "m{number} is lost from {queue}");
            copy.places &= UNSTORED | GONE;
        }
    }

    /// Something that an MQTT subscriber was promised and has not been given.
    pub(crate) fn undelivered(&self) -> Option<(Number, Queue)> {
        // A queue may still hold what its session has taken at QoS 2, and never delivers that again.
        let is_owed = |it: &QueueCopy| it.places & (UNSTORED | GONE) == 0 && !it.was_received;
        let mut owed = self.copies.iter().filter(|(_, it)| is_owed(it));
        owed.find(|((_, queue), _)| self.subscriptions.contains_key(queue)).map(|(key, _)| *key)
    }

    pub(crate) fn queues(&self) -> BTreeSet<Queue> {
        self.copies.keys().map(|(_, queue)| *queue).collect()
    }

    /// Whether a transaction has taken effect, if the places where an audit found messages show that.
    fn outcome_of(
        &self,
        id: TransactionId,
        found: &BTreeMap<(Number, Queue), Places>,
    ) -> Option<bool> {
        let first = *self.transactions[id].published.first()?;
        Some(found.range((first, "")..(first + 1, "")).next().is_some())
    }

    fn check_order(&mut self, queue: Queue, numbers: &[Number]) {
        let mut last = BTreeMap::new();
        let mut last_priority = u8::MAX;
        for &number in numbers {
            let Message { publisher, priority, .. } = self.message(number);
            let is_by_priority = queue != PRIORITY || priority <= last_priority;
            let is_in_turn = !self.copy(queue, number).keeps_order
                || queue == SHARED_QUEUE && !self.has_one_log
                || last.insert((publisher, priority), number) < Some(number);
            assert!(
                is_by_priority && is_in_turn,
                "m{number} is out of order in {queue}: {numbers:?}"
            );
            last_priority = priority;
        }
    }

    fn expect(&mut self, queue: Queue, number: Number, place: Places) {
        let is_early = self.message(number).due > Some(self.clock.now().0);
        assert!(!is_early, "m{number} is in {queue} before its time");
        let mut places = self.copy(queue, number).places;
        // A rejection that a move has undone leaves the message in its queue.
        if places & DEAD != 0 && self.repeats.may_be_delivered_again(number) {
            places |= stored_in(queue);
        }
        let fault = if places == UNSTORED { "was never stored" } else { "had left" };
        let within = if place & !places == DEAD { "the dead letters of " } else { "" };
        assert!(places & place == place, "m{number} is in {within}{queue}, but {fault}");
    }

    fn message(&self, number: Number) -> Message {
        self.messages[number as usize - 1]
    }

    fn copy(&mut self, queue: Queue, number: Number) -> &mut QueueCopy {
        let copy = self.copies.get_mut(&(number, queue));
        copy.unwrap_or_else(|| panic!("m{number} is in {queue}, but was not sent there"))
    }

    fn copies_of(&mut self, number: Number) -> impl Iterator<Item = (Queue, &mut QueueCopy)> {
        self.copies.range_mut((number, "")..(number + 1, "")).map(|(key, copy)| (key.1, copy))
    }

    fn values(&mut self, definition: &str) -> &mut Vec<u64> {
        self.definitions.entry(definition.to_owned()).or_insert_with(|| vec![0])
    }

    fn note(&self, event: std::fmt::Arguments) {
        if self.prints {
            println!("    {event}");
        }
    }
}

impl QueueCopy {
    fn narrow(&mut self, to: Places) {
        self.places = self.places & to | if self.is_promised { 0 } else { UNSTORED };
    }
}
