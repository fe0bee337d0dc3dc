//! MQTT clients with no packets, on a cluster that keeps their subscriptions in shards.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Waker;

use ferrymq_access::Principal;
use ferrymq_broker::{
    Attachment, Broker, Gateway, SendRetained, SessionRequest, SubscriptionOptions, TopicFilter,
};
use ferrymq_message::{Address, Draft, MqttPublish, Qos, Refusal};
use ferrymq_task::poll_once;
use futures_util::future::join_all;

use super::nodes::Nodes;
use crate::node::Deployment;
use crate::world::World;

/// The brokers of all nodes.
pub(super) struct Clients(pub Vec<Arc<Broker>>);

pub(super) fn sharded_cluster(world: &Rc<World>, node_count: usize, shards: usize) -> Nodes {
    world.shard_sessions_at.set(0);
    let mut nodes = Nodes::new(world, node_count, shards);
    nodes.heal();
    // The first client has the virtual host sharded, which is an edit of the catalogue.
    on_each_node(&mut nodes, async |clients, node| {
        drop(clients.connect(node, &format!("first-{node}"), 0).await)
    });
    nodes.pass(2_000);
    nodes
}

/// Runs `work` for all nodes at once.
pub(super) fn on_each_node<T>(
    nodes: &mut Nodes,
    work: impl AsyncFn(&Clients, usize) -> T,
) -> Vec<T> {
    let clients = Clients::of(nodes);
    let mut all = pin!(join_all((0..clients.0.len()).map(|node| work(&clients, node))));
    for _ in 0..1_000 {
        let outcomes = poll_once(&mut all, Waker::noop());
        nodes.run_until_idle();
        if let Some(outcomes) = outcomes {
            return outcomes;
        }
    }
    panic!("a client is never answered");
}

pub(super) fn draft(topic: &str, retain: bool) -> Draft<'_> {
    let publish = MqttPublish { topic, qos: Qos::AtLeastOnce, retain, properties: &[] };
    let properties = &[0x10, 0, 2];
    Draft {
        address: Address::Mqtt(publish),
        properties,
        has_text_headers: false,
        jms: &[],
        body: b"1",
    }
}

pub(super) async fn subscribe(attachment: &Attachment, filter: &str) -> Result<(), Refusal> {
    let filter = TopicFilter::parse(filter).unwrap();
    let options = SubscriptionOptions { qos: Qos::AtLeastOnce, ..SubscriptionOptions::default() };
    let lease = attachment.write_lease(filter.is_shared()).await?;
    attachment
        .with_lock(|it| it.subscribe(Some(&lease), filter, options, SendRetained::Always))
        .unwrap()
}

impl Clients {
    pub(super) fn of(nodes: &Nodes) -> Self {
        Self(nodes.nodes().iter().map(|it| it.machine.broker.clone()).collect())
    }

    pub(super) fn gateway(&self, node: usize) -> Gateway {
        Gateway::for_request(&self.0[node], Principal::operator(), "/", "test", Arc::default())
            .unwrap()
    }

    pub(super) async fn connect(&self, node: usize, client_id: &str, expiry: u32) -> Attachment {
        let request = SessionRequest {
            client_id,
            clean_start: false,
            expiry,
            will: None,
            receive_maximum: 10,
            drop_when_stalled_above: 0,
        };
        Attachment::open(&self.0[node].sessions, self.gateway(node), &request)
            .await
            .unwrap()
            .attachment
    }

    /// Connects for good, and subscribes to the device's commands.
    pub(super) async fn device(&self, node: usize, number: usize) -> Attachment {
        let attachment = self.connect(node, &format!("device-{number}"), u32::MAX).await;
        subscribe(&attachment, &format!("devices/{number}/commands")).await.unwrap();
        assert!(self.0[node].sync().await);
        attachment
    }

    pub(super) async fn publish(&self, node: usize, topic: &str, retain: bool) {
        let (mut gateway, draft) = (self.gateway(node), draft(topic, retain));
        gateway.prefetch_to_publish(&draft).await;
        gateway.publish(&draft).unwrap();
        assert!(gateway.sync().await);
    }
}
