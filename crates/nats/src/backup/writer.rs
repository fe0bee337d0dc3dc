//! Writing the archive of a cluster that has never run.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::fs::FileExt;

use ferrymq_store::Records;

use super::archive;
use crate::batch_log::encode_batch;
use crate::catalog;
use crate::metadata::new_cluster_id;
use crate::part::Part;

/// It takes the catalogue's log, and then that of each shard.
pub struct ArchiveWriter {
    pub cluster_id: String,
    out: BufWriter<File>,
    has_catalog: bool,
}

/// One log of the archive.
pub struct LogWriter<'a> {
    out: &'a mut BufWriter<File>,
    batch_header: Vec<u8>,
    last_seq: u64,
}

impl ArchiveWriter {
    pub fn new(file: File, shards: u16) -> io::Result<Self> {
        let (cluster_id, mut out) = (new_cluster_id(), BufWriter::new(file));
        out.write_all(&archive::header(&cluster_id, shards))?;
        Ok(Self { cluster_id, out, has_catalog: false })
    }

    pub fn add_log<E: From<io::Error>>(
        &mut self,
        fill: impl FnOnce(&mut LogWriter) -> Result<(), E>,
    ) -> Result<(), E> {
        let start = self.out.stream_position()?;
        self.out.write_all(&archive::log_header(1..=1))?;
        let batch_header = if self.has_catalog { Vec::new() } else { catalog::first_header() };
        self.has_catalog = true;
        let mut log = LogWriter { out: &mut self.out, batch_header, last_seq: 0 };
        fill(&mut log)?;
        let header = archive::log_header(1..=log.last_seq);
        self.out.flush()?;
        Ok(self.out.get_ref().write_all_at(&header, start)?)
    }

    pub fn finish(self) -> io::Result<()> {
        self.out.into_inner()?.sync_all()
    }
}

impl LogWriter<'_> {
    pub fn add_batch(&mut self, records: &Records) -> io::Result<()> {
        let batch = encode_batch(&self.batch_header, &Records::default(), records);
        for part in Part::split(&batch.into(), 1, 1) {
            self.last_seq += 1;
            let mut record = Vec::new();
            archive::put_record(&mut record, &part.encode(self.last_seq));
            self.out.write_all(&record)?;
        }
        Ok(())
    }
}
