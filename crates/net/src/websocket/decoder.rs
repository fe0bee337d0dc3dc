//! Reading a client's frames in place, wherever the reads happen to cut them.

use std::mem;

use ferrymq_message::codec::{Cursor, Malformed};

use super::WebSocketRules;
use super::frame::{
    BINARY, CLOSE, CONTINUATION, FINAL, INVALID_PAYLOAD, NORMAL_CLOSURE, PING, PONG,
    PROTOCOL_ERROR, TEXT, TOO_BIG, UNSUPPORTED_DATA,
};

const MASKED: u8 = 0x80;
const MAX_CONTROL_PAYLOAD: u64 = 125;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Event {
    Ping(Vec<u8>),
    /// This comes only if the protocol reads messages.
    EndOfMessage,
    /// The connection must close, with this code in the answer.
    Close(u16),
}

#[derive(Default)]
pub(super) struct Decoder {
    accepts_text: bool,
    reads_messages: bool,
    max_frame: u64,
    /// The header so far, or the payload so far of a control frame.
    partial: Vec<u8>,
    frame: Option<Frame>,
    /// The opcode of a message that has more fragments to come.
    message: Option<u8>,
    /// The start of a character that the last piece of text ended in.
    split_character: Vec<u8>,
}

struct Frame {
    /// The frame's first byte: the final bit, the reserved bits and the opcode.
    head: u8,
    is_masked: bool,
    /// The mask is rotated so that it starts at the next byte of the payload.
    mask: [u8; 4],
    remaining: u64,
}

impl Frame {
    fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut input = Cursor::new(bytes);
        let [head, second] = input.array()?;
        let remaining = match second & !MASKED {
            126 => input.u16()?.into(),
            127 => input.u64()?,
            len => len.into(),
        };
        let is_masked = second & MASKED != 0;
        Ok(Self {
            head,
            is_masked,
            mask: if is_masked { input.array()? } else { [0; 4] },
            remaining,
        })
    }

    fn opcode(&self) -> u8 {
        self.head & !FINAL
    }

    fn unmask(&mut self, payload: &mut [u8]) {
        let (words, rest) = payload.as_chunks_mut();
        for word in words {
            *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(self.mask)).to_ne_bytes();
        }
        rest.iter_mut().zip(self.mask).for_each(|(byte, mask)| *byte ^= mask);
        self.mask.rotate_left(rest.len());
        self.remaining -= payload.len() as u64;
    }
}

impl Decoder {
    pub(super) fn new(
        &WebSocketRules { accepts_text, reads_messages, .. }: &WebSocketRules,
        max_frame: u64,
    ) -> Self {
        Self { accepts_text, reads_messages, max_frame, ..Self::default() }
    }

    /// Reads on from `read`, and puts payload at `written`, until the input ends or has an event.
    pub(super) fn decode(
        &mut self,
        buffer: &mut [u8],
        read: &mut usize,
        written: &mut usize,
    ) -> Option<Event> {
        loop {
            let mut frame = match self.frame.take() {
                Some(frame) => frame,
                None => {
                    let frame = self.header(buffer, read)?;
                    if let Err(code) = self.begin(&frame) {
                        return Some(Event::Close(code));
                    }
                    frame
                }
            };
            let len = frame.remaining.min((buffer.len() - *read) as u64) as usize;
            let payload = *read..*read + len;
            *read = payload.end;
            frame.unmask(&mut buffer[payload.clone()]);
            let is_control = frame.opcode() >= CLOSE;
            let ends_message = !is_control && frame.remaining == 0 && frame.head & FINAL != 0;
            if is_control {
                self.partial.extend_from_slice(&buffer[payload]);
            } else if self.message == Some(TEXT)
                && !self.is_text(&buffer[payload.clone()], ends_message)
            {
                return Some(Event::Close(INVALID_PAYLOAD));
            } else {
                buffer.copy_within(payload, *written);
                *written += len;
            }
            if frame.remaining > 0 {
                self.frame = Some(frame);
                return None;
            }
            self.message.take_if(|_| ends_message);
            match frame.opcode() {
                PING => return Some(Event::Ping(mem::take(&mut self.partial))),
                CLOSE => return Some(Event::Close(answer_to_close(&self.partial))),
                _ if ends_message && self.reads_messages => return Some(Event::EndOfMessage),
                _ => self.partial.clear(),
            }
        }
    }

    fn header(&mut self, buffer: &[u8], read: &mut usize) -> Option<Frame> {
        for byte in &buffer[*read..] {
            *read += 1;
            self.partial.push(*byte);
            if let Ok(frame) = Frame::decode(&self.partial) {
                self.partial.clear();
                return Some(frame);
            }
        }
        None
    }

    fn begin(&mut self, frame: &Frame) -> Result<(), u16> {
        let is_whole_and_short = frame.head & FINAL != 0 && frame.remaining <= MAX_CONTROL_PAYLOAD;
        match (frame.opcode(), self.message) {
            _ if !frame.is_masked => return Err(PROTOCOL_ERROR),
            _ if frame.remaining > self.max_frame => return Err(TOO_BIG),
            (TEXT, None) if !self.accepts_text => return Err(UNSUPPORTED_DATA),
            (BINARY, None) if self.reads_messages => return Err(UNSUPPORTED_DATA),
            (TEXT | BINARY, None) => self.message = Some(frame.opcode()),
            (CONTINUATION, Some(_)) => {}
            (CLOSE | PING | PONG, _) if is_whole_and_short => {}
            _ => return Err(PROTOCOL_ERROR),
        }
        Ok(())
    }

    /// Whether the message is still UTF-8 with `piece` added.
    fn is_text(&mut self, piece: &[u8], is_last: bool) -> bool {
        let joined;
        let mut text = piece;
        if !self.split_character.is_empty() {
            joined = [&mem::take(&mut self.split_character), piece].concat();
            text = &joined;
        }
        let Err(error) = str::from_utf8(text) else { return true };
        let is_only_cut = error.error_len().is_none() && !is_last;
        if is_only_cut {
            self.split_character = text[error.valid_up_to()..].to_vec();
        }
        is_only_cut
    }
}

fn answer_to_close(payload: &[u8]) -> u16 {
    match payload.split_first_chunk().map(|(code, reason)| (u16::from_be_bytes(*code), reason)) {
        None if payload.is_empty() => NORMAL_CLOSURE,
        Some((_, reason)) if str::from_utf8(reason).is_err() => INVALID_PAYLOAD,
        Some((code @ (1000..=1003 | 1007..=1014 | 3000..=4999), _)) => code,
        _ => PROTOCOL_ERROR,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(head: u8, payload: &[u8]) -> Vec<u8> {
        let mask = [1, 2, 3, 0xfe];
        let len = match u8::try_from(payload.len()) {
            Ok(short @ ..126) => vec![MASKED | short],
            _ => [&[MASKED | 126], &(payload.len() as u16).to_be_bytes()[..]].concat(),
        };
        let masked: Vec<_> =
            payload.iter().zip(mask.iter().cycle()).map(|(byte, mask)| byte ^ mask).collect();
        [&[head], &len[..], &mask, &masked].concat()
    }

    fn decode_in_pieces(stream: &[u8], size: usize) -> (Vec<u8>, Vec<Event>) {
        let mut decoder = Decoder { accepts_text: true, max_frame: 1000, ..Decoder::default() };
        let mut payload = Vec::new();
        let mut events = Vec::new();
        for mut piece in stream.chunks(size).map(<[u8]>::to_vec) {
            let mut read = 0;
            let mut written = 0;
            while !matches!(events.last(), Some(Event::Close(_)))
                && let Some(event) = decoder.decode(&mut piece, &mut read, &mut written)
            {
                events.push(event);
            }
            payload.extend_from_slice(&piece[..written]);
        }
        (payload, events)
    }

    #[test]
    fn every_way_of_cutting_a_stream_gives_the_same_payload() {
        let text = "€".repeat(60).into_bytes();
        let frames = [
            frame(TEXT, &text[..130]),
            frame(FINAL | PING, b"hello"),
            frame(FINAL | CONTINUATION, &text[130..]),
            frame(FINAL | BINARY, b""),
            frame(FINAL | BINARY, b"\xff"),
            frame(FINAL | CLOSE, &1001u16.to_be_bytes()),
        ];
        let expected = (
            [&text[..], b"\xff"].concat(),
            vec![Event::Ping(b"hello".to_vec()), Event::Close(1001)],
        );
        for size in 1..250 {
            assert_eq!(decode_in_pieces(&frames.concat(), size), expected, "{size}");
        }
    }

    #[test]
    fn violations_close_with_their_codes() {
        for (stream, code) in [
            (vec![FINAL | BINARY, 0], PROTOCOL_ERROR),
            (frame(FINAL | 0x40 | BINARY, b""), PROTOCOL_ERROR),
            (frame(FINAL | CONTINUATION, b""), PROTOCOL_ERROR),
            ([frame(TEXT, b""), frame(TEXT, b"")].concat(), PROTOCOL_ERROR),
            (frame(PING, b""), PROTOCOL_ERROR),
            (frame(FINAL | PING, &[0; 126]), PROTOCOL_ERROR),
            (frame(FINAL | CLOSE, &1005u16.to_be_bytes()), PROTOCOL_ERROR),
            (frame(FINAL | TEXT, b"\xff"), INVALID_PAYLOAD),
            (frame(FINAL | TEXT, b"\xe2\x82"), INVALID_PAYLOAD),
        ] {
            assert_eq!(decode_in_pieces(&stream, 3).1, [Event::Close(code)], "{stream:?}");
        }
    }
}
