//! The file in which a backup has a cluster's logs. `docs/cluster.md` has the format.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::RangeInclusive;
use std::path::Path;

use bytes::{BufMut, Bytes};
use ferrymq_message::codec::Put;

use crate::metadata::{ClusterMetadata, FORMAT};
use crate::part::Part;
use crate::stream::MAX_RECORD_BYTES;

const MAGIC: [u8; 8] = *b"FMQ-LOGS";

pub(super) fn header(cluster_id: &str, shards: u16) -> Vec<u8> {
    let mut out = MAGIC.to_vec();
    out.put_bytes8(FORMAT.as_bytes());
    out.put_bytes8(cluster_id.as_bytes());
    out.put_u16(shards);
    out
}

pub(super) fn log_header(seqs: RangeInclusive<u64>) -> Vec<u8> {
    [seqs.start().to_be_bytes(), seqs.end().to_be_bytes()].concat()
}

pub(super) fn put_record(out: &mut Vec<u8>, record: &[u8]) {
    out.put_u32(record.len() as u32);
    out.put_slice(record);
}

pub(super) struct Reader(BufReader<File>);

impl Reader {
    pub(super) fn open(file: &Path) -> io::Result<(Self, ClusterMetadata)> {
        let mut this = Self(BufReader::new(File::open(file)?));
        if this.array()? != MAGIC {
            return Err(io::Error::other("it is not from a backup of a cluster"));
        }
        let format = this.text()?;
        if format != FORMAT {
            let cause = format!("it has format {format:?}, which this FerryMQ does not know");
            return Err(io::Error::other(cause));
        }
        let (id, shards) = (this.text()?, u16::from_be_bytes(this.array()?));
        Ok((this, ClusterMetadata { id, shards, has_old_format: false }))
    }

    /// Reads the whole file, and fails unless it is sound.
    pub(super) fn check(file: &Path) -> io::Result<()> {
        let (mut this, metadata) = Self::open(file)?;
        for _log in 0..=metadata.shards {
            this.log_header()?.try_for_each(|seq| this.record(seq).map(drop))?;
        }
        if !this.0.fill_buf()?.is_empty() {
            return Err(io::Error::other("it goes on behind its last log"));
        }
        Ok(())
    }

    /// The sequences of the records that follow.
    pub(super) fn log_header(&mut self) -> io::Result<RangeInclusive<u64>> {
        Ok(u64::from_be_bytes(self.array()?)..=u64::from_be_bytes(self.array()?))
    }

    pub(super) fn record(&mut self, seq: u64) -> io::Result<Bytes> {
        let len = u32::from_be_bytes(self.array()?) as usize;
        let record = Bytes::from(self.bytes(len.min(MAX_RECORD_BYTES))?);
        match Part::decode(seq, record.clone()) {
            Some(_) => Ok(record),
            None => Err(io::Error::other(format!("record {seq} of a log is damaged"))),
        }
    }

    fn text(&mut self) -> io::Result<String> {
        let [len] = self.array()?;
        String::from_utf8(self.bytes(len.into())?).map_err(io::Error::other)
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut array = [0; N];
        self.fill(&mut array).map(|()| array)
    }

    fn bytes(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn fill(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_exact(buffer).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("it is cut short"),
            _ => error,
        })
    }
}
