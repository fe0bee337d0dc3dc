//! Patterns on which backtracking would never end, wherever a key is matched.

use ferrymq_broker::{BindingSpec, CatalogRevision, PublishOutcome, TapSpec};
use ferrymq_catalog::{DestinationName, TapMode};
use ferrymq_message::{Properties, Table, Value};

use crate::rig::{Rig, number, table};

#[test]
fn many_wildcards_cost_a_binding_a_tap_and_a_retained_scan_one_pass() {
    // There are 10²⁴ ways to place 20 wildcards among 120 words.
    for pattern in ["#.".repeat(20) + "x", "#.a.".repeat(20) + "x", "#.*.".repeat(20) + "x"] {
        let mut rig = Rig::new();
        rig.declare("q", &[]);
        let (destination, arguments) = (DestinationName::Queue("q"), Table::default());
        let binding = BindingSpec { source: "amq.topic", destination, key: &pattern, arguments };
        rig.topology(|topology| topology.bind(binding)).unwrap();
        let watch = TapSpec { exchange: None, pattern: &pattern, mode: TapMode::Sampled };
        let reader = rig.gateway.tap(watch).unwrap();

        let retain = table(&[("x-retain", Value::Bool(true))]);
        let properties = Properties { headers: Some(retain.as_table()), ..Properties::default() };
        for (number, last, outcome) in
            [(0, "y", PublishOutcome::Unroutable), (1, "x", PublishOutcome::Routed)]
        {
            let key = "a.".repeat(120) + last;
            assert_eq!(rig.publish(["amq.topic", &key], number, 8, properties), outcome);
        }
        rig.work();

        let seen = reader.take().unwrap().seen;
        assert_eq!(seen.iter().map(|it| number(&it.message)).collect::<Vec<_>>(), [1]);
        let mut scan = rig
            .gateway
            .scan_retained(CatalogRevision::default(), "amq.topic", &pattern, arguments)
            .unwrap()
            .unwrap();
        let retained = rig.gateway.next_retained(&mut scan, 10).unwrap();
        assert_eq!(retained.iter().map(number).collect::<Vec<_>>(), [1]);
    }
}
