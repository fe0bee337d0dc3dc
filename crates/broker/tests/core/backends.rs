//! For how long a gateway goes by what a login back end has allowed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use ferrymq_access::{
    AccessRequest, Authorizer, BackendResult, ExternalPermissions, ExternalUser, Principal,
};
use ferrymq_broker::{Gateway, Transaction};
use ferrymq_message::{Address, Draft, Refusal};
use ferrymq_task::{Pending, ready};

use crate::rig::{Rig, at_once};

const LIFETIME: u64 = 60_000;

#[derive(Default)]
struct Backend {
    denies: AtomicBool,
    requests: AtomicU64,
}

impl Authorizer for Backend {
    fn allows(self: Arc<Self>, _: AccessRequest, _: Arc<[String]>) -> Pending<BackendResult<bool>> {
        self.requests.fetch_add(1, Ordering::Relaxed);
        ready(Ok(!self.denies.load(Ordering::Relaxed)))
    }
}

fn connect(rig: &Rig) -> (Gateway, Arc<Backend>) {
    let backend = Arc::<Backend>::default();
    let user = ExternalUser { tags: Arc::default(), has_account: false };
    let permissions = ExternalPermissions::new(user, backend.clone(), rig.broker.timers.clone());
    let ann = Principal::external("ann".into(), permissions);
    at_once(ann.prefetch(|| _ = rig.broker.catalog.may_access_vhost(&ann, "/")));
    backend.requests.store(0, Ordering::Relaxed);
    (Gateway::for_request(&rig.broker, ann, "/", "test", Arc::default()).unwrap(), backend)
}

fn draft(key: &str) -> Draft<'_> {
    let address = Address::Exchange { name: b"amq.topic", key: key.as_bytes() };
    Draft { address, properties: &[0, 0], has_text_headers: false, jms: &[], body: &[0; 8] }
}

fn publish(gateway: &mut Gateway, key: &str) -> Result<(), Refusal> {
    at_once(gateway.prefetch_to_publish(&draft(key)));
    gateway.publish(&draft(key)).map(drop)
}

#[test]
fn a_publisher_that_never_pauses_loses_a_right_within_a_minute() {
    let rig = Rig::new();
    let (mut gateway, backend) = connect(&rig);
    publish(&mut gateway, "a").unwrap();
    backend.denies.store(true, Ordering::Relaxed);
    rig.jump(LIFETIME - 1);
    publish(&mut gateway, "a").unwrap();
    assert_eq!(backend.requests.load(Ordering::Relaxed), 2);
    rig.jump(1);
    assert!(publish(&mut gateway, "a").unwrap_err().detail.ends_with("does not allow that"));
}

#[test]
fn a_transaction_commits_although_its_answers_have_been_forgotten() {
    let mut rig = Rig::new();
    rig.declare("q", &[]);
    rig.bind("amq.topic", "#", "q");
    let (mut gateway, backend) = connect(&rig);
    let mut transaction = Transaction::default();
    // These keys are more than a connection keeps answers for.
    let keys: Vec<_> = (0..5000).map(|number| format!("{number:0200}")).collect();
    for key in &keys {
        at_once(gateway.prefetch_to_publish(&draft(key)));
        gateway.stage(&mut transaction, &draft(key), false).unwrap();
    }
    let asked = backend.requests.load(Ordering::Relaxed);
    at_once(gateway.commit(transaction)).unwrap();
    assert!(backend.requests.load(Ordering::Relaxed) > asked);
    assert_eq!(rig.depth("q"), 5000);
}

#[test]
fn work_that_makes_no_checks_has_its_answers_confirmed_each_minute() {
    let rig = Rig::new();
    let (mut gateway, backend) = connect(&rig);
    publish(&mut gateway, "a").unwrap();
    let is_confirmed =
        || at_once(gateway.principal().external_permissions().unwrap().confirm_answers());
    rig.jump(LIFETIME);
    assert!(is_confirmed());
    backend.denies.store(true, Ordering::Relaxed);
    rig.jump(LIFETIME - 1);
    assert!(is_confirmed());
    rig.jump(1);
    assert!(!is_confirmed());
}
