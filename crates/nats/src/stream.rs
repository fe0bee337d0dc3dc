//! One JetStream stream, as numbered records. Each operation goes on trying until it has an answer.

use std::ops::RangeInclusive;

use async_nats::HeaderMap;
use base64::prelude::*;
use bytes::Bytes;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use crate::connection::{Nats, RequestError, Retry};

pub(crate) const REPLICAS: u64 = 3;

const ACCOUNT_IS_FULL: u32 = 10002;
const SERVER_IS_FULL: u32 = 10023;
const NO_MESSAGE: u32 = 10037;
const NAME_IN_USE: u32 = 10058;
pub(crate) const NO_STREAM: u32 = 10059;
const WRONG_LAST_SEQUENCE: u32 = 10071;

const BULK_READ_RECORDS: u64 = 4096;
const BULK_READ_BYTES: usize = 2 << 20;
/// No record is larger, not even in base 64.
pub(crate) const MAX_RECORD_BYTES: usize = 700 << 10;

#[derive(Clone)]
pub(crate) struct JetStream {
    pub nats: Nats,
    pub name: String,
    pub subject: String,
    pub is_shard: bool,
}

#[derive(Deserialize)]
pub(crate) struct Info {
    pub config: Value,
    state: State,
}

#[derive(Deserialize)]
struct State {
    first_seq: u64,
    last_seq: u64,
}

#[derive(Deserialize)]
pub(crate) struct Stored {
    seq: u64,
}

#[derive(Deserialize)]
struct Found {
    message: Message,
}

#[derive(Deserialize)]
struct Message {
    #[serde(default)]
    data: String,
}

impl JetStream {
    pub(crate) fn catalog(nats: &Nats) -> Self {
        Self {
            nats: nats.clone(),
            name: "FMQ_META".into(),
            subject: "fmq.meta".into(),
            is_shard: false,
        }
    }

    /// The records of this stream are empty probes. A stored probe proves that there is a quorum.
    pub(crate) fn quorum_probes(nats: &Nats) -> Self {
        Self {
            nats: nats.clone(),
            name: "FMQ_NODES".into(),
            subject: "fmq.lease".into(),
            is_shard: false,
        }
    }

    pub(crate) async fn create_quorum_probes(nats: &Nats) -> Result<(), RequestError> {
        Self::quorum_probes(nats).create(json!({"discard": "old", "max_msgs": 1000})).await
    }

    pub(crate) fn shard(nats: &Nats, number: u16) -> Self {
        Self {
            nats: nats.clone(),
            name: format!("FMQ_LOG_{number}"),
            subject: format!("fmq.log.{number}"),
            is_shard: true,
        }
    }

    /// Leaves one that is there as it is. `config` has what differs from a log's.
    pub(crate) async fn create(&self, config: Value) -> Result<(), RequestError> {
        let mut whole = json!({
            "name": self.name,
            "subjects": [self.subject],
            "storage": "file",
            "num_replicas": REPLICAS,
            "discard": "new",
            "allow_direct": true,
        });
        for (key, value) in config.as_object().into_iter().flatten() {
            whole[key] = value.clone();
        }
        match self.try_api::<IgnoredAny>("CREATE", &whole, &mut Retry::new()).await {
            Err(error) if error.err_code != NAME_IN_USE => Err(error),
            _ => Ok(()),
        }
    }

    /// One attempt.
    pub(crate) async fn delete(&self) -> Result<(), RequestError> {
        self.try_api::<IgnoredAny>("DELETE", &json!({}), &mut Retry::new()).await.map(drop)
    }

    /// `None` if there is no such stream.
    pub(crate) async fn config(&self) -> Option<Value> {
        let mut retry = Retry::new();
        loop {
            match self.try_info().await {
                Ok(info) => return Some(info.config),
                Err(error) if error.err_code == NO_STREAM => return None,
                Err(error) => retry.pause(&format!("look for {}", self.name), error).await,
            }
        }
    }

    /// One attempt to replace its whole configuration.
    pub(crate) async fn try_update(&self, config: &Value) -> Result<(), RequestError> {
        self.try_api::<IgnoredAny>("UPDATE", config, &mut Retry::new()).await.map(drop)
    }

    pub(crate) async fn try_info(&self) -> Result<Info, RequestError> {
        self.try_api("INFO", &json!({}), &mut Retry::new()).await
    }

    /// A server that has just lost its place may give an end that is out of date.
    pub(crate) async fn seqs(&self) -> RangeInclusive<u64> {
        let mut retry = Retry::new();
        loop {
            match self.try_api("INFO", &json!({}), &mut retry).await {
                Ok(Info { state, .. }) => return state.first_seq..=state.last_seq,
                Err(error) => retry.pause(&format!("open {}", self.name), error).await,
            }
        }
    }

    /// Reads a record from the leader. `None` if that has no such record.
    pub(crate) async fn get(&self, seq: u64) -> Option<Vec<u8>> {
        let mut retry = Retry::new();
        loop {
            let reservation = self.nats.reads.reserve(MAX_RECORD_BYTES, self.is_shard).await;
            let found = self.try_api("MSG.GET", &json!({"seq": seq}), &mut retry).await;
            drop(reservation);
            match found {
                Ok(Found { message }) => return BASE64_STANDARD.decode(message.data).ok(),
                Err(error) if error.err_code == NO_MESSAGE => return None,
                Err(error) => retry.pause(&format!("read {}", self.name), error).await,
            }
        }
    }

    /// One attempt at a record, at a fraction of what [`get`](Self::get) costs. It goes to any replica,
    /// which may be behind or damaged.
    pub(crate) async fn read_one(&self, seq: u64) -> Option<Bytes> {
        let _reservation = self.nats.reads.reserve(MAX_RECORD_BYTES, self.is_shard).await;
        let subject = format!("$JS.API.DIRECT.GET.{}", self.name);
        self.nats.request_one(subject, json!({"seq": seq}).to_string().into()).await
    }

    /// One attempt at the first records of `seqs`, many times as fast as [`get`](Self::get). It goes
    /// to any replica, which may be behind or leave some out, so the caller must check each.
    pub(crate) async fn read_many(&self, seqs: RangeInclusive<u64>) -> Vec<Bytes> {
        let request = json!({
            "seq": seqs.start(),
            "next_by_subj": self.subject,
            "batch": BULK_READ_RECORDS.min(seqs.end() + 1 - seqs.start()),
            "max_bytes": BULK_READ_BYTES,
        });
        let subject = format!("$JS.API.DIRECT.GET.{}", self.name);
        let _reservation =
            self.nats.reads.reserve(BULK_READ_BYTES + MAX_RECORD_BYTES, self.is_shard).await;
        self.nats.request_many(subject, request.to_string().into()).await.unwrap_or_default()
    }

    /// Returns whether the record is stored as `seq`. If not, another writer has come first.
    ///
    /// `id` must be this record's alone: it lets JetStream say yes again when its first answer was lost.
    pub(crate) async fn append(&self, seq: u64, id: &str, record: Bytes) -> bool {
        if self.is_shard {
            self.nats.shard_appends.released().await;
        }
        let (mut headers, mut retry) = (HeaderMap::new(), Retry::new());
        headers.insert("Nats-Expected-Last-Sequence", (seq - 1).to_string());
        headers.insert("Nats-Msg-Id", id);
        loop {
            let headers = Some(headers.clone());
            let error = match self.try_store(headers, record.clone(), &mut retry).await {
                Ok(Stored { seq: stored }) if stored == seq => {
                    self.nats.note_stored();
                    self.nats.written.lock().insert(self.name.clone(), seq);
                    return true;
                }
                Ok(Stored { seq: stored }) => format!("record {seq} was answered as {stored}"),
                Err(error) if error.err_code == WRONG_LAST_SEQUENCE => return false,
                Err(error) => error.description,
            };
            retry.pause(&format!("write {}", self.name), error).await;
        }
    }

    /// One attempt to add a record.
    pub(crate) async fn try_store(
        &self,
        headers: Option<HeaderMap>,
        record: Bytes,
        retry: &mut Retry,
    ) -> Result<Stored, RequestError> {
        self.nats.request(&self.subject, headers, record, retry).await.inspect_err(|error| {
            if matches!(error.err_code, ACCOUNT_IS_FULL | SERVER_IS_FULL) {
                self.nats.storage.note_refusal(&error.description);
            }
        })
    }

    /// One attempt to remove all below `seq`.
    pub(crate) async fn purge(&self, seq: u64) -> bool {
        self.nats.purges.released().await;
        self.try_api::<IgnoredAny>("PURGE", &json!({"seq": seq}), &mut Retry::new()).await.is_ok()
    }

    pub(crate) async fn change_leader(&self) {
        _ = self.try_api::<IgnoredAny>("LEADER.STEPDOWN", &json!({}), &mut Retry::new()).await;
    }

    async fn try_api<T: DeserializeOwned>(
        &self,
        verb: &str,
        body: &Value,
        retry: &mut Retry,
    ) -> Result<T, RequestError> {
        let subject = format!("$JS.API.STREAM.{verb}.{}", self.name);
        self.nats.request(&subject, None, body.to_string().into(), retry).await
    }
}
