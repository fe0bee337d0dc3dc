use std::collections::BTreeSet;

use fastrand::Rng;
use ferrymq_message::codec::Cursor;
use ferrymq_message::{TableBuf, Value};

use super::*;

const FRAME_MAX: u32 = 4096;
const CLASSES: [u16; 8] = [10, 20, 30, 40, 50, 60, 85, 90];
/// All the methods of RabbitMQ's AMQP 0-9-1, less `connection.secure` and its answer.
const METHOD_COUNT: usize = 64;

fn frames(bytes: &[u8]) -> Frames<'_> {
    Frames { input: Cursor::new(bytes), frame_max: FRAME_MAX }
}

fn encoded(method: &Method, channel: u16) -> Vec<u8> {
    let mut bytes = Vec::new();
    method.encode(channel, &mut bytes);
    bytes
}

/// Mostly zeros and small numbers, so that lengths often fit and the fields decode.
fn random_payload(rng: &mut Rng, (class, method): MethodId) -> Vec<u8> {
    let mut payload = [class.to_be_bytes(), method.to_be_bytes()].concat();
    let len = rng.usize(..64);
    payload.extend((0..len).map(|_| if rng.u8(..4) == 0 { rng.u8(..32) } else { 0 }));
    payload
}

#[test]
fn whatever_decodes_is_the_same_after_a_round_trip() {
    let mut rng = Rng::with_seed(91);
    let mut seen = BTreeSet::new();
    for id in CLASSES.into_iter().flat_map(|class| (10..=120).map(move |method| (class, method))) {
        for _ in 0..200 {
            let payload = random_payload(&mut rng, id);
            let sender = if rng.bool() { Side::Client } else { Side::Server };
            let Ok(method) = Method::decode(&payload, sender) else { continue };
            seen.insert(id);
            let channel = rng.u16(..);
            let bytes = encoded(&method, channel);
            let frame = frames(&bytes).next_frame().unwrap().unwrap();
            assert_eq!((frame.kind, frame.channel, method.id()), (METHOD, channel, id));
            assert_eq!(Method::decode(frame.payload, sender).as_ref(), Ok(&method));
            match method {
                Method::BasicPublish(publish) => {
                    assert_eq!(Fields::of(frame.payload).unwrap().1.publish(), Ok(publish));
                }
                Method::BasicDeliver(deliver) => {
                    let mut direct = Vec::new();
                    deliver.encode(channel, &mut direct);
                    assert_eq!(direct, bytes);
                }
                _ => {}
            }
        }
    }
    assert_eq!(seen.len(), METHOD_COUNT);
}

#[test]
fn fields_are_laid_out_as_the_specification_says() {
    let arguments = TableBuf::from_iter([("a", Value::Bool(true))]);
    let declare = Method::QueueDeclare {
        name: "q".into(),
        passive: false,
        durable: true,
        exclusive: false,
        auto_delete: true,
        no_wait: true,
        arguments: arguments.as_table(),
    };
    let payload = b"\0\x32\0\x0a\0\0\x01q\x1a\0\0\0\x04\x01at\x01";
    assert_eq!(encoded(&declare, 7), [&b"\x01\0\x07\0\0\0\x11"[..], payload, b"\xce"].concat());
    assert_eq!(Method::decode(payload, Side::Client), Ok(declare));
    assert_eq!(
        Method::decode(payload, Side::Server),
        Err(DecodeError::NotAServerMethod { class: 50, method: 10 })
    );
    for len in 0..payload.len() {
        let truncated = Method::decode(&payload[..len], Side::Client);
        assert_eq!(truncated, Err(DecodeError::MalformedField));
    }
}

#[test]
fn content_of_any_size_is_the_same_after_a_round_trip() {
    let mut rng = Rng::with_seed(91);
    let fills_a_frame = FRAME_MAX as usize - 8;
    let mut sizes = vec![0, 1, fills_a_frame, fills_a_frame + 1];
    sizes.extend((0..50).map(|_| rng.usize(..3 * fills_a_frame)));
    for size in sizes {
        let (mut properties, mut body) = (vec![0; rng.usize(2..100)], vec![0; size]);
        rng.fill(&mut properties);
        rng.fill(&mut body);
        let mut bytes = Vec::new();
        put_content(&mut bytes, 1, FRAME_MAX, &properties, &body);

        let mut input = frames(&bytes);
        let header = input.next_frame().unwrap().unwrap();
        assert_eq!(content_header(header.payload), Ok((size as u64, &properties[..])));
        let mut received = Vec::new();
        while let Some(frame) = input.next_frame().unwrap() {
            assert!(frame.kind == BODY && frame.payload.len() <= fills_a_frame);
            received.extend_from_slice(frame.payload);
        }
        assert_eq!(received, body);

        let in_one_piece = (size <= fills_a_frame).then_some((&properties[..], &body[..]));
        assert_eq!(frames(&bytes).whole_content(1), in_one_piece);
        assert_eq!(frames(&bytes[..rng.usize(..bytes.len())]).whole_content(1), None);
    }
}
