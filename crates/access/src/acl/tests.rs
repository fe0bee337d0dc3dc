use ferrymq_message::codec::Cursor;
use ferrymq_message::{RoutingKey, topic};

use super::*;
use crate::right::Right::{self, Read, Write};

const FILE: &str = "\
topic read public/#
user ann
topic home/#
topic deny home/v1.2/code
topic read shared/locked
topic read a topic with spaces
pattern deny shared/locked
pattern read shared/#
pattern users/%u/#
pattern read %u/#
pattern write devices/id-%c/100%
";

fn parse(text: &str) -> Result<Acl, (usize, String)> {
    Acl::parse((1..).zip(text.lines()))
}

fn allows(client: UserAcl, right: Right, topic: &str) -> bool {
    client.allows(right, RoutingKey { dotted: &topic::to_key(topic), topic: Some(topic) })
}

#[test]
fn own_rules_come_before_patterns_and_denials_before_grants() {
    let acl = parse(FILE).unwrap();
    for (user, client_id, right, topic, expected) in [
        (None, "c", Read, "public/a", true),
        (None, "c", Write, "public/a", false),
        (Some("ann"), "c", Read, "public/a", false),
        (Some("ann"), "c", Write, "home/door", true),
        (Some("ann"), "c", Read, "home/v1.2/code", false),
        (Some("ann"), "c", Read, "home/v1/2/code", true),
        (Some("ann"), "c", Read, "a topic with spaces", true),
        (Some("ann"), "c", Read, "shared/locked", true),
        (Some("bob"), "c", Read, "shared/locked", false),
        (Some("bob"), "c", Read, "shared/open", true),
        (Some("bob"), "c", Write, "users/bob/a", true),
        (Some("bob"), "c", Write, "users/bob.b/a", false),
        (Some("%c"), "bob", Write, "users/bob/a", false),
        (None, "c", Write, "users//a", false),
        (None, "a/b", Write, "devices/id-a/b/100%", true),
        (Some("$SYS"), "c", Read, "$SYS/a", false),
        (Some("$SYS/a"), "c", Read, "$SYS/a", false),
        (Some("a/b"), "c", Read, "a/b/c", true),
        (Some("+"), "c", Read, "users/bob/a", false),
        (Some("bob"), "#", Read, "shared/open", false),
        (Some("ann"), "#", Read, "home/door", true),
    ] {
        let client = acl.of(user, Some(client_id));
        assert_eq!(allows(client, right, topic), expected, "{user:?} {client_id} {topic}");

        let mut encoded = Vec::new();
        client.snapshot().encode(&mut encoded);
        let snapshot = AclSnapshot::decode(&mut Cursor::new(&encoded)).unwrap();
        let client = snapshot.of(user.unwrap_or_default(), Some(client_id));
        assert_eq!(allows(client, right, topic), expected, "{user:?} {client_id} {topic}");
    }
}

#[test]
fn no_spelling_of_a_routing_key_gets_round_a_denial() {
    let acl = parse(FILE).unwrap();
    let ann = acl.of(Some("ann"), None);
    assert!(ann.allows(Write, "home.door".into()) && ann.allows(Write, "users.ann.x".into()));
    for key in ["home.v1.2.code", "home.v1/2/code", "home/v1.2/code", "devices.id-.100%"] {
        assert!(!ann.allows(Write, key.into()), "{key}");
    }
}

#[test]
fn an_error_names_its_line() {
    for (line, cause) in [
        ("topic", "no topic"),
        ("user ", "needs a name"),
        ("topic raed a", "is not read"),
        ("pattern read a/#/b", "no topic filter"),
        ("topics a", "starts with"),
    ] {
        let (number, error) = parse(&format!("# ours\n\n{line}")).unwrap_err();
        assert!(number == 3 && error.contains(cause), "{line}: {error}");
    }
}
