//! The bytes of a frame of every kind.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Alarm, Condition, DelayedMessage, RetainedQuery, RetainedTopic};
use ferrymq_catalog::Partition;
use ferrymq_message::{Message, MessageParts, OwnedPattern, RefusalKind, Timestamp};
use ferrymq_queue::{Delivery, EnqueueOptions, Outcome};

use super::*;
use crate::placement::Placement;

const QUEUE: Id = Id { boot: 1, serial: 2 };
const TRANSACTION: TransactionId = TransactionId { node: NodeId(9), number: 14 };
const SHARD: Location = Location::Shard(3);
const POSITION: QueuePosition = QueuePosition { priority: 4, seq: 5 };

fn message() -> Message {
    Message::new(&MessageParts { key: b"k", body: b"body", ..MessageParts::default() })
}

fn delivery() -> WireDelivery {
    WireDelivery(Delivery {
        message: message(),
        priority: 4,
        seq: 5,
        requeues: 6,
        redelivered: true,
        logged: false,
    })
}

fn batches() -> Frame {
    let mut batch = ForwardedBatch::default();
    batch.records.put(b"key", b"value");
    batch.runs.push(ForwardedRun {
        queues: vec![WireId(QUEUE)],
        other_log: Some(Placement::Shard(3)),
        messages: [WireMessage(message())].into(),
        options: EnqueueOptions {
            priority: Some(4),
            after_sync: true,
            ignores_length_limit: false,
            is_dead_letter: true,
        },
    });
    use Outcome::{
        Acknowledge, Expire, PutBack, Reject, RejectToDeadMessageQueue, Requeue, Return,
    };
    for outcome in [Acknowledge, Reject, Requeue, PutBack, RejectToDeadMessageQueue, Expire, Return]
    {
        batch.settle(7, 8, outcome);
    }
    let (vhost, exchange) = ("/".into(), "x".into());
    batch.delayed.push(WireDelayed(DelayedMessage {
        due: Timestamp(15),
        vhost,
        exchange,
        message: message(),
        is_delay: true,
    }));
    batch.taken.push(Taken { queue: WireId(QUEUE), consumer: 7, fingerprint: 16 });
    batch.definitions.push(Change::deletion(&[1], &[2]));
    batch.condition = Some(WireCondition(Condition { key: vec![1], is_present: true }));
    let participants = vec![Placement::Shard(3), Placement::Node("n".into())];
    batch.commit = Some(Box::new(Commit { id: TRANSACTION, participants, moves_rejected: true }));
    batch.origin = Some((Placement::Shard(3), OutboxSeq { epoch: 10, number: 17 }));
    let mut batches = Batches::default();
    batches.add(NumberedBatch {
        location: Location::Node(NodeId(9)),
        epoch: 10,
        call: 11,
        number: 12,
        is_resent: true,
        batch: Arc::new(batch),
    });
    Frame::Batches(batches)
}

fn read_retained(pattern: OwnedPattern) -> Request {
    let excluded_author = Some("c".into());
    let query =
        RetainedQuery { vhost: "/".into(), pattern, excluded_author, takes_replacements: true };
    Request::ReadRetained(RetainedRead {
        query,
        routed_before: Some(13),
        from: vec![1],
        limit: 2,
        wants_messages: false,
    })
}

fn partitions() -> Vec<WirePartition> {
    let all =
        [Partition::Session("c".into()), Partition::AllSessions, Partition::Topics("a.".into())];
    all.map(|partition| WirePartition { vhost: "/".into(), partition }).into()
}

fn requests() -> Vec<Request> {
    let spec = ConsumerSpec {
        acknowledges: true,
        prefetch: 2,
        exclusive: false,
        drop_when_stalled_above: 3,
        has_no_timeout: true,
        is_topic_subscriber: false,
        channel: 4,
        is_for_operator: true,
    };
    let options = AttachRequest { spec, is_get: true, arguments: vec![5], acl: Some(vec![6]) };
    let conditions = DeleteConditions { if_unused: true, if_empty: false, if_expired: true };
    let of_queue = |request| Request::Queue { queue: QUEUE, request };
    let key = SessionKey { vhost: "/".into(), client_id: "c".into() };
    let release = |release| Request::ReleaseSession { key: key.clone(), release };
    vec![
        Request::Attach { consumer: 7, queue: QUEUE, options },
        Request::SetTopicAcl { consumer: 7, acl: Some(vec![6]) },
        Request::Credit { consumer: 7, frames: 1, credit: 2, put_back: 3..4 },
        Request::Stall { consumer: 7 },
        Request::Cancel { consumer: 7, next_proxy_serial: 8 },
        Request::Detach { consumer: 7, next_proxy_serial: 8 },
        of_queue(QueueRequest::Count),
        of_queue(QueueRequest::HasRoom { count: 3, bytes: 4 }),
        of_queue(QueueRequest::Purge),
        of_queue(QueueRequest::Delete(conditions)),
        of_queue(QueueRequest::Peek { from: POSITION, includes_held: true }),
        Request::Entries(vec![vec![1, 2]]),
        Request::CurrentEntries { prefix: vec![1], max_len: 2 },
        Request::IsCommitting(TRANSACTION),
        Request::IsInOutbox(TRANSACTION),
        Request::AwaitOutbox(TRANSACTION),
        Request::HandOver(key.clone()),
        Request::Watch { partitions: partitions(), is_renewal: true },
        Request::Unwatch(partitions()),
        Request::Acknowledge { epoch: 10, number: 12 },
        Request::AwaitWatchers,
        Request::ClaimSession { key: key.clone(), wants_entries: true },
        release(Release::Ended),
        release(Release::HandedOver),
        release(Release::NotLoaded),
        read_retained(OwnedPattern::Key("a.*".into())),
        read_retained(OwnedPattern::Filter("a/+".into())),
        Request::Rpc { name: "s".into(), request: vec![1] },
    ]
}

fn responses() -> Vec<Response> {
    let topic = RetainedTopic { topic: "t".into(), published: Timestamp(15), body_size: 4 };
    let mut responses = vec![
        Response::Yes,
        Response::No,
        Response::Attached { offset: Some(5) },
        Response::Counts(QueueCounts { messages: 1, consumers: 2 }),
        Response::Page(vec![delivery()], Some(WirePosition(POSITION))),
        Response::Entries(vec![(vec![1], vec![2])]),
        Response::Bytes(vec![1]),
        Response::Claimed { entries: vec![(vec![1], vec![2])], may_be_half_changed: true },
        Response::HeldBy(NodeId(9)),
        Response::Retained {
            found: vec![WireRetained(topic, Some(WireMessage(message())))],
            next: Some(vec![1]),
        },
    ];
    let kinds = [
        RefusalKind::AccessRefused,
        RefusalKind::NotFound,
        RefusalKind::ResourceLocked,
        RefusalKind::PreconditionFailed,
        RefusalKind::NotImplemented,
        RefusalKind::SyntaxError,
        RefusalKind::Unavailable,
    ];
    responses.extend(kinds.map(|kind| Response::Refused(kind.because("x"))));
    responses
}

fn frames() -> Vec<Frame> {
    let mut frames = vec![
        batches(),
        Frame::Alarm(Some(WireAlarm(Alarm::Disk))),
        Frame::ShardOpened { shard: 3, epoch: 10, committed: 12 },
        Frame::Committed { location: SHARD, epoch: 10, number: 12 },
    ];
    let update = Update {
        partition: partitions().remove(0),
        is_snapshot: true,
        changes: vec![Change::put(&[1], &[2])],
    };
    frames.push(Frame::Update { shard: 3, epoch: 10, number: 12, update });
    let timed_out = ConsumerStatus::TimedOut(Duration::from_secs(9));
    for status in [ConsumerStatus::Active, ConsumerStatus::Ended, timed_out] {
        let deliveries = Deliveries {
            deliveries: vec![delivery()],
            first_serial: 8,
            ready: 9,
            status,
            taken: vec![16],
        };
        frames.push(Frame::Deliveries { consumer: 7, deliveries });
    }
    for request in requests() {
        frames.push(Frame::Request { location: SHARD, epoch: 10, call: 11, request });
    }
    for response in responses() {
        frames.push(Frame::Response { location: SHARD, call: 11, response });
    }
    frames
}

#[test]
fn the_frames_of_a_version_never_change() {
    let mut text = format!("version {PROTOCOL_VERSION}\n");
    for frame in frames() {
        let bytes = frame.encode(13);
        let (revision, decoded) = Frame::decode(&bytes).unwrap();
        assert_eq!(decoded.encode(revision), bytes);
        text.extend(bytes.iter().map(|byte| format!("{byte:02x}")));
        text.push('\n');
    }
    assert!(
        text == include_str!("frames.txt"),
        "the frames have changed: raise PROTOCOL_VERSION, and then \
         put this in frames.txt:\n{text}"
    );
}
