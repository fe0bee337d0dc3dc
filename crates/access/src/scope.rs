//! The rights that a token carries, as plain data that can be stored and sent to another node.

use std::ops::Range;
use std::sync::Arc;

use bytes::BufMut;
use ferrymq_message::codec::{Cursor, Malformed, Put, utf8};
use serde::{Deserialize, Serialize};

use crate::key::{INNER_DOT, TopicKey};
use crate::right::Right;

/// One right, on the queues and exchanges whose names match.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub right: Right,
    pub vhost: Glob,
    pub name: Glob,
    /// The keys that the scope allows on a topic exchange. With `None` it allows none, as in
    /// RabbitMQ.
    pub key: Option<Glob>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Glob(Arc<[GlobPart]>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum GlobPart {
    Text(String),
    /// The value of a variable. In a key it stands for whole levels, as the next does.
    Value(String),
    Vhost,
    /// Any run of characters, or none.
    Any,
}

impl Scope {
    pub fn is_for(&self, vhost: &str) -> bool {
        self.vhost.matches(vhost, vhost)
    }

    pub fn allows(&self, right: Right, vhost: &str, name: &str) -> bool {
        self.right == right && self.is_for(vhost) && self.name.matches(name, vhost)
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_u8(self.right as u8);
        self.vhost.encode(out);
        self.name.encode(out);
        out.put_u8(self.key.is_some().into());
        if let Some(key) = &self.key {
            key.encode(out);
        }
    }

    pub(super) fn decode(input: &mut Cursor) -> Result<Self, Malformed> {
        let rights = [Right::Configure, Right::Write, Right::Read];
        Ok(Self {
            right: *rights.get(usize::from(input.u8()?)).ok_or(Malformed)?,
            vhost: Glob::decode(input)?,
            name: Glob::decode(input)?,
            key: (input.u8()? != 0).then(|| Glob::decode(input)).transpose()?,
        })
    }
}

impl FromIterator<GlobPart> for Glob {
    fn from_iter<I: IntoIterator<Item = GlobPart>>(parts: I) -> Self {
        let is_empty = |part: &GlobPart| matches!(part, GlobPart::Text(it) if it.is_empty());
        Self(parts.into_iter().filter(|part| !is_empty(part)).collect())
    }
}

impl Glob {
    pub fn matches(&self, name: &str, vhost: &str) -> bool {
        Matcher { parts: &self.0, input: name.as_bytes(), vhost, key: None }.is_match()
    }

    pub fn matches_key(&self, key: &TopicKey, vhost: &str) -> bool {
        Matcher { parts: &self.0, input: key.text.as_bytes(), vhost, key: Some(key) }.is_match()
    }

    pub(super) fn matches_everything(&self) -> bool {
        *self.0 == [GlobPart::Any]
    }

    pub(super) fn may_have_explicit_wildcards(&self) -> bool {
        self.0.iter().any(|part| matches!(part, GlobPart::Text(it) if it.contains(['*', '#'])))
    }

    pub(super) fn has_explicit_slashes(&self) -> bool {
        self.0.iter().any(|part| matches!(part, GlobPart::Text(it) if it.contains('/')))
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.put_varint(self.0.len() as u64);
        for part in self.0.iter() {
            let (tag, text) = match part {
                GlobPart::Text(text) => (0, &**text),
                GlobPart::Value(value) => (1, &**value),
                GlobPart::Vhost => (2, ""),
                GlobPart::Any => (3, ""),
            };
            out.put_u8(tag);
            out.put_varbytes(text.as_bytes());
        }
    }

    fn decode(input: &mut Cursor) -> Result<Self, Malformed> {
        let parts = (0..input.varint()?).map(|_| match (input.u8()?, utf8(input.bytes()?)?) {
            (0, text) => Ok(GlobPart::Text(text.into())),
            (1, value) => Ok(GlobPart::Value(value.into())),
            (2, _) => Ok(GlobPart::Vhost),
            (3, _) => Ok(GlobPart::Any),
            _ => Err(Malformed),
        });
        parts.collect()
    }
}

struct Matcher<'a> {
    parts: &'a [GlobPart],
    input: &'a [u8],
    vhost: &'a str,
    /// The key that `input` is, if it has levels.
    key: Option<&'a TopicKey<'a>>,
}

impl Matcher<'_> {
    /// Nothing backtracks: the first place for each run of parts between two stars is the best.
    fn is_match(&self) -> bool {
        let mut first = 0;
        let mut at = 0;
        for run in self.parts.split(|part| *part == GlobPart::Any) {
            let run = first..first + run.len();
            let is_last = run.end == self.parts.len();
            let starts = if run.start == 0 {
                0..=0
            } else if is_last {
                let len = run.clone().map(|index| self.text(index).len()).sum();
                let start = self.input.len().saturating_sub(len).max(at);
                start..=start
            } else {
                at..=self.input.len()
            };
            let Some(end) = starts.into_iter().find_map(|it| self.end_of(run.clone(), it)) else {
                return false;
            };
            first = run.end + 1;
            at = end;
        }
        at == self.input.len()
    }

    fn text(&self, index: usize) -> &str {
        match &self.parts[index] {
            GlobPart::Text(text) | GlobPart::Value(text) => text,
            GlobPart::Vhost => self.vhost,
            GlobPart::Any => "",
        }
    }

    /// Where the parts in `run` end, if they match from `start` on.
    fn end_of(&self, run: Range<usize>, start: usize) -> Option<usize> {
        run.into_iter().try_fold(start, |at, index| {
            let text = self.text(index);
            let span = at..at + text.len();
            let found = self.input.get(span.clone())?;
            let is_match = match (self.key, &self.parts[index]) {
                (None, _) => found == text.as_bytes(),
                (Some(_), GlobPart::Text(_)) => {
                    let dotted = |byte: &u8| if *byte == INNER_DOT as u8 { b'.' } else { *byte };
                    found.iter().map(dotted).eq(text.bytes())
                }
                (Some(key), _) => {
                    found == key.encode_value(text).as_bytes() && self.is_whole(index, &span)
                }
            };
            is_match.then_some(span.end)
        })
    }

    /// Whether a variable at `span` has only a level's end, or the glob's own text, on each side.
    fn is_whole(&self, index: usize, span: &Range<usize>) -> bool {
        let before = (index.checked_sub(1), span.start.checked_sub(1));
        [before, (Some(index + 1), Some(span.end))].into_iter().all(|(part, byte)| {
            let is_open = part.and_then(|it| self.parts.get(it)) == Some(&GlobPart::Any);
            match byte.and_then(|it| self.input.get(it)) {
                None | Some(b'.') => true,
                Some(byte) => !is_open && *byte != INNER_DOT as u8,
            }
        })
    }
}
