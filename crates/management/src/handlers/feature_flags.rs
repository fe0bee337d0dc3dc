//! RabbitMQ's feature flags, by which tools ask what a broker can do. None can be switched off here.

use ferrymq_api::FeatureFlag;

use crate::answer::{Answer, Error, document, done};
use crate::call::ApiCall;

/// The flags for RabbitMQ's inner workings, and for what FerryMQ lacks, are not among them.
const FLAGS: [(&str, &str); 7] = [
    ("detailed_queues_endpoint", "The route /api/queues/detailed"),
    ("implicit_default_bindings", "The default exchange reaches every queue by its name"),
    ("mqtt_v5", "MQTT 5.0"),
    ("quorum_queue", "Queues of the type quorum"),
    ("stream_queue", "Queues of the type stream"),
    ("user_limits", "Limits on a user's connections and channels"),
    ("virtual_host_metadata", "Descriptions and tags of virtual hosts"),
];

pub(crate) async fn all(_: &ApiCall) -> Answer<Vec<FeatureFlag>> {
    let describe = |(name, desc)| FeatureFlag {
        name,
        desc,
        state: "enabled",
        stability: "required",
        doc_url: "",
        provided_by: "ferrymq",
    };
    document(FLAGS.map(describe).into())
}

pub(crate) async fn enable(call: &ApiCall) -> Answer {
    let name = call.part("name");
    if !FLAGS.iter().any(|(it, _)| *it == name) {
        return Err(Error::bad_request(format_args!("FerryMQ has no feature flag '{name}'")));
    }
    done()
}
