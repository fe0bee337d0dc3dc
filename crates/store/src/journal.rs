//! Journal segments: checksummed batches of records, and telling a torn tail from damage.

use bytes::BufMut;

use crate::Result;
use crate::files::{File, FileId, Folder, HEADER_LEN};
use ferrymq_message::codec::Cursor;

/// The file header, then the salt, where the previous segment ends, and a checksum of those two.
pub(crate) const FIRST_BATCH: u64 = HEADER_LEN + 16;
/// The length, how far the segment was synced, the records' checksum, the header's checksum.
pub(crate) const BATCH_HEADER_LEN: usize = 24;
const SCAN_BYTES: u64 = 256 << 10;

pub(crate) const BAD_BATCH: &str = "a synced batch is cut short or fails its checksum";
pub(crate) const BAD_RECORD: &str = "a record is malformed or unknown";

pub(crate) fn segment_numbers(files: &[FileId]) -> impl Iterator<Item = u64> {
    files.iter().filter_map(|file| match file {
        FileId::Journal(number) => Some(*number),
        _ => None,
    })
}

pub(crate) struct Segment {
    pub number: u64,
    pub file: File,
    /// The salt is mixed into each batch header's checksum, so that a message cannot pose as a batch.
    /// It is `None` where it was lost with the segment's header.
    salt: Option<u32>,
    pub previous_end: u64,
    /// Where the next batch goes.
    pub end: u64,
    synced: u64,
}

struct BatchHeader {
    len: u64,
    synced: u64,
    checksum: u32,
}

impl Segment {
    /// The previous segment must be synced up to `previous_end`.
    pub(crate) fn create(
        folder: &Folder,
        number: u64,
        previous_end: u64,
        size: u64,
    ) -> Result<Self> {
        let file = folder.draft(FileId::Journal(number))?;
        let salt = fastrand::u32(..);
        let mut header = Vec::new();
        header.put_u32(salt);
        header.put_u64(previous_end);
        header.put_u32(crc32fast::hash(&header));
        file.write_at(HEADER_LEN, &header)?;
        // A failure may leave a part allocated.
        file.preallocate(size.max(FIRST_BATCH)).inspect_err(|_| folder.discard_draft(file.id))?;
        file.sync()?;
        folder.publish(&file)?;
        let salt = Some(salt);
        Ok(Self { number, file, salt, previous_end, end: FIRST_BATCH, synced: FIRST_BATCH })
    }

    /// Opens a segment for [`Self::next_batch`]. Nothing in it is taken to be synced: a process
    /// that was killed leaves its writes in the page cache.
    pub(crate) fn open(folder: &Folder, number: u64) -> Result<Self> {
        Self::in_file(folder.open(FileId::Journal(number))?, number)
    }

    pub(crate) fn in_file(file: File, number: u64) -> Result<Self> {
        let header = file.read(HEADER_LEN, (FIRST_BATCH - HEADER_LEN) as usize)?;
        let mut fields = Cursor::new(&header);
        match (fields.u32(), fields.u64(), fields.u32()) {
            (Ok(salt), Ok(previous_end), Ok(sum)) if sum == crc32fast::hash(&header[..12]) => {
                Ok(Self { salt: Some(salt), previous_end, ..Self::without_header(file, number) })
            }
            _ => Err(file.damaged(HEADER_LEN, "the segment header fails its checksum")),
        }
    }

    /// Opens a segment whose header is damaged. Its batches can be followed from the first, but none
    /// can be found behind a damaged one, since a message might pose as it.
    pub(crate) fn without_header(file: File, number: u64) -> Self {
        Self { number, file, salt: None, previous_end: 0, end: FIRST_BATCH, synced: 0 }
    }

    /// Writes `batch`, which is room for a header and then records. Returns the records' offset.
    pub(crate) fn append(&mut self, batch: &mut [u8]) -> Result<u64> {
        let (header, records) = batch.split_at_mut(BATCH_HEADER_LEN);
        let mut fields = &mut header[..];
        fields.put_u64(records.len() as u64);
        fields.put_u64(self.synced);
        fields.put_u32(crc32fast::hash(records));
        let checksum = self.header_checksum(self.end, header);
        header[20..].copy_from_slice(&checksum.to_be_bytes());
        self.file.write_at(self.end, batch)?;
        let offset = self.end + BATCH_HEADER_LEN as u64;
        self.end += batch.len() as u64;
        Ok(offset)
    }

    pub(crate) fn sync(&mut self) -> Result<()> {
        if self.synced < self.end {
            self.file.sync()?;
            self.synced = self.end;
        }
        Ok(())
    }

    pub(crate) fn is_synced(&self) -> bool {
        self.synced == self.end
    }

    /// The offset and records of the batch at `self.end`, if a whole one lies there below `limit`.
    pub(crate) fn next_batch(&mut self, limit: u64) -> Result<Option<(u64, Vec<u8>)>> {
        let offset = self.end + BATCH_HEADER_LEN as u64;
        if offset > limit {
            return Ok(None);
        }
        let header = self.parse_header(self.end, &self.file.read(self.end, BATCH_HEADER_LEN)?);
        let Some(header) = header.filter(|header| header.len <= limit - offset) else {
            return Ok(None);
        };
        let records = self.file.read(offset, header.len as usize)?;
        if crc32fast::hash(&records) != header.checksum {
            return Ok(None);
        }
        self.end = offset + header.len;
        Ok(Some((offset, records)))
    }

    /// Whether a later batch says that the bytes at `self.end` had been synced. If so they are
    /// damaged. If not they are a torn tail, and nothing from there on was acknowledged.
    pub(crate) fn was_synced_past_end(&self) -> Result<bool> {
        Ok(self.find_header(|_, header| header.synced > self.end)?.is_some())
    }

    /// How far anything was written behind the last whole batch. What is preallocated is zeros.
    pub(crate) fn tail_len(&self) -> Result<u64> {
        let mut end = self.file.size()?;
        while end > self.end {
            let start = end.saturating_sub(SCAN_BYTES).max(self.end);
            let chunk = self.file.read(start, (end - start) as usize)?;
            if chunk[0] != 0 || !is_all_one_byte(&chunk) {
                let zeros = chunk.iter().rev().take_while(|byte| **byte == 0).count();
                return Ok(end - zeros as u64 - self.end);
            }
            end = start;
        }
        Ok(0)
    }

    /// Where the first batch behind the damaged one at `self.end` starts.
    pub(crate) fn next_header(&self) -> Result<Option<u64>> {
        if self.salt.is_none() {
            return Ok(None);
        }
        self.find_header(|offset, _| offset > self.end)
    }

    fn find_header(&self, is_wanted: impl Fn(u64, BatchHeader) -> bool) -> Result<Option<u64>> {
        let size = self.file.size()?;
        for start in (self.end..size).step_by(SCAN_BYTES as usize) {
            let len = (size - start).min(SCAN_BYTES + BATCH_HEADER_LEN as u64);
            let chunk = self.file.read(start, len as usize)?;
            if is_all_one_byte(&chunk) {
                continue;
            }
            let mut candidates = (start..).zip(chunk.windows(BATCH_HEADER_LEN));
            let found = candidates.find(|&(offset, bytes)| {
                self.parse_header(offset, bytes).is_some_and(|header| is_wanted(offset, header))
            });
            if let Some((offset, _)) = found {
                return Ok(Some(offset));
            }
        }
        Ok(None)
    }

    fn parse_header(&self, offset: u64, bytes: &[u8]) -> Option<BatchHeader> {
        let mut fields = Cursor::new(bytes);
        let len = fields.u64().ok()?;
        let synced = fields.u64().ok()?;
        let checksum = fields.u32().ok()?;
        let valid = (FIRST_BATCH..=offset).contains(&synced)
            && (self.salt.is_none() || fields.u32().ok()? == self.header_checksum(offset, bytes));
        valid.then_some(BatchHeader { len, synced, checksum })
    }

    fn header_checksum(&self, offset: u64, header: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.salt.unwrap_or_default());
        hasher.update(&offset.to_be_bytes());
        hasher.update(&header[..20]);
        hasher.finalize()
    }
}

/// A chunk where nothing was written is all zeros, and one `memcmp` tells that.
fn is_all_one_byte(chunk: &[u8]) -> bool {
    chunk[..chunk.len() - 1] == chunk[1..]
}
