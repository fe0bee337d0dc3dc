//! An input as a list of steps, with lengths that stay right when what they measure is mutated.
//! `seeds/script.py` writes this notation.

use ferrymq_message::codec::Put;

/// The next byte stands for itself.
const LITERAL: u8 = 0xf7;
/// Each of these stands for the length of what lies between it and its `CLOSE`.
const LENGTH_8: u8 = 0xf8;
const LENGTH_16: u8 = 0xf9;
const LENGTH_32: u8 = 0xfa;
const LENGTH_VARINT: u8 = 0xfb;
const CLOSE: u8 = 0xfc;
const END_OF_STEP: u8 = 0xfd;

/// Each step's first byte, and the rest.
pub fn steps(input: &[u8]) -> Vec<(u8, Vec<u8>)> {
    let (mut steps, mut step, mut open) = (Vec::new(), Vec::new(), Vec::new());
    let mut input = input.iter().copied().chain([END_OF_STEP]);
    while let Some(byte) = input.next() {
        match byte {
            LITERAL => step.extend(input.next()),
            LENGTH_8 | LENGTH_16 | LENGTH_32 | LENGTH_VARINT => open.push((byte, step.len())),
            CLOSE => open.pop().into_iter().for_each(|it| close(&mut step, it)),
            END_OF_STEP => {
                open.drain(..).rev().for_each(|it| close(&mut step, it));
                steps.extend(step.split_first().map(|(first, rest)| (*first, rest.to_vec())));
                step.clear();
            }
            _ => step.push(byte),
        }
    }
    steps
}

fn close(step: &mut Vec<u8>, (kind, start): (u8, usize)) {
    let (len, mut prefix) = ((step.len() - start) as u64, Vec::new());
    match kind {
        LENGTH_VARINT => prefix.put_varint(len),
        _ => prefix.extend(&len.to_be_bytes()[8 - (1 << (kind - LENGTH_8))..]),
    }
    step.splice(start..start, prefix);
}
