//! A message as every protocol and the store share it, and what routes or selects one: properties,
//! tables, topics and selectors. It also has the byte cursor that all of FerryMQ's codecs read
//! with.

pub mod codec;
mod condition_index;
pub mod consistent_hash;
pub mod header_match;
mod limits;
mod message;
pub mod near_miss;
mod properties;
mod refusal;
mod selector;
mod slot_index;
mod small_map;
mod table;
mod timestamp;
pub mod topic;
mod topic_index;
pub mod topic_order;
mod trie;

pub use self::condition_index::{Clause, ConditionIndex, Term};
pub use self::limits::{Limits, Nesting};
pub use self::message::{Address, Draft, Message, MessageParts, MqttPublish, Qos};
pub use self::properties::Properties;
pub use self::refusal::{Refusal, RefusalKind, Resource, exchange_name};
pub use self::selector::evaluate::SelectorInput;
pub use self::selector::{SELECTOR, Selector, check_selector};
pub use self::slot_index::SlotIndex;
pub use self::small_map::SmallMap;
pub use self::table::{Array, ArrayBuf, Table, TableBuf, Value};
pub use self::timestamp::Timestamp;
pub use self::topic::MAX_NAME_LEN;
pub use self::topic_index::{
    HasPattern, OwnedPattern, Pattern, RoutingKey, TopicIndex, with_routing_keys,
};
