use super::*;

fn chunk(kind: u32, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&kind.to_be_bytes()[..], &(body.len() as u32).to_be_bytes(), &body].concat()
}

/// The header, and a chunk of each kind.
fn parts() -> [Vec<u8>; 7] {
    let (id, never) = (7_u64.to_ne_bytes(), [0; 8]);
    [
        b"\0\xb5\0mosquitto db\0\0\0\0\0\0\0\x06".to_vec(),
        chunk(1, &[&[0; 16]]),
        chunk(
            2,
            &[&id, &never, b"\0\0\0\x02\0\0\0\0\0\0\0\x03\0\0\x01\x01", b"a/bhi", b"\x02\x01\x01"],
        ),
        chunk(6, &[&never, &[0xff; 4], b"\0\0\0\x01\x07\x5b\0\x03\0\0\0\0", b"cann"]),
        chunk(3, &[&id, b"\0\x01\0\x01\x01\x0b\0\x01", b"c"]),
        chunk(5, &[b"\0\0\0\0\0\x01\0\x03\x01\x04\0\0", b"ca/#"]),
        chunk(4, &[&id]),
    ]
}

#[test]
fn each_kind_of_chunk_is_read() {
    let file = parts().concat();
    let database = Database::read(&file).unwrap();
    let publish = &database.messages[&database.retained[0]].publish;
    assert_eq!(
        (publish.topic, publish.payload, publish.properties.iter().count()),
        ("a/b", &b"hi"[..], 1)
    );
    let session = &database.sessions["c"];
    assert_eq!(session.client.login, Some((1883, Some("ann"))));
    assert!(session.subscriptions[0].1.no_local && session.deliveries[0].message == 7);
}

#[test]
fn a_file_that_is_cut_names_the_record_that_is() {
    let file = parts().concat();
    let mut offset = 0;
    for part in parts() {
        for len in offset + 1..offset + part.len() {
            assert_eq!(Database::read(&file[..len]).err().map(|it| it.offset), Some(offset));
        }
        offset += part.len();
    }
}

#[test]
fn a_property_that_mqtt_forbids_is_no_damage() {
    let mut parts = parts();
    let fields = &parts[2][8..parts[2].len() - 3];
    parts[2] = chunk(2, &[fields, b"\x04\x08\0\x01#"]);
    assert!(Database::read(&parts.concat()).unwrap().messages[&7].has_lost_properties);
}

#[test]
fn a_message_that_is_missing_is_damage() {
    let mut parts = parts().to_vec();
    parts.remove(2);
    let damage = Database::read(&parts.concat()).err().unwrap();
    assert_eq!(damage.offset, parts[..3].concat().len());
}

#[test]
fn no_change_of_one_byte_makes_the_reader_panic_or_overrun() {
    let file = parts().concat();
    for (at, byte) in (0..file.len()).flat_map(|at| [0, 1, 0x7f, 0xff].map(|it| (at, it))) {
        let mut changed = file.clone();
        changed[at] = byte;
        assert!(Database::read(&changed).err().is_none_or(|it| it.offset < file.len()));
    }
}
