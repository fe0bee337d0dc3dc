//! Turning a copy of a single broker's folder into the backup of a cluster of one node.

use std::mem;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use ferrymq_ctl::backup::LogsFile;
use ferrymq_ctl::write_node_file;
use ferrymq_nats::{ArchiveWriter, LogWriter};
use ferrymq_replication::{Conversion, LogContents};
use ferrymq_store::disk::RealDisk;
use ferrymq_store::{
    Id, Log, MAX_RUN_BYTES, MAX_RUN_MESSAGES, Opened, Page, Read, Records, Settings, Store, Target,
    Workers,
};

/// A batch ends with the record that reaches this size.
const BATCH_BYTES: usize = 256 << 10;

/// A store whose work is done by the caller's thread.
struct Source {
    store: Arc<Store>,
    workers: Workers,
}

/// The copy is the folder `node` within `backup`.
pub(super) fn convert(backup: &Path, node: &str, shards: u16) -> Result<()> {
    let folder = backup.join(node);
    let Opened { store, replay, workers } =
        Store::open(Arc::new(RealDisk::lock(&folder)?), Settings::default())?;
    let conversion = Conversion::plan(&replay.load()?, node, shards)?;
    let mut source = Source { store, workers };
    let (logs, file) = LogsFile::create(backup)?;
    let mut archive = ArchiveWriter::new(file, shards)?;
    for contents in [&conversion.catalog].into_iter().chain(&conversion.shards) {
        archive.add_log(|log| source.copy(contents, log))?;
    }
    write_node_file(&folder, node, &archive.cluster_id)?;
    archive.finish()?;
    source.store.append(&conversion.removal);
    source.workers.run_until_idle()?;
    source.store.close();
    source.workers.run_until_idle()?;
    logs.finish()
}

impl Source {
    fn copy(&mut self, contents: &LogContents, log: &mut LogWriter) -> Result<()> {
        let mut records = Records::default();
        let mut write_if_full = |records: &mut Records| match records.as_bytes().len() {
            ..BATCH_BYTES => Ok(()),
            _ => log.add_batch(&mem::take(records)),
        };
        for (key, value) in &contents.entries {
            records.put(key, value);
            write_if_full(&mut records)?;
        }
        for (queue, seqs) in &contents.backlogs {
            let mut unread = seqs.clone();
            while !unread.is_empty() {
                let page = self.read(*queue, unread.clone())?;
                let gapless = page.messages.chunk_by(|(one, _), (next, _)| one + 1 == *next);
                for run in gapless.flat_map(|it| it.chunks(MAX_RUN_MESSAGES)) {
                    let target = Target { queue: *queue, first: run[0].0, durable: true };
                    records.enqueue(&[target], run.iter().map(|(_, message)| &message[..]));
                }
                write_if_full(&mut records)?;
                unread.start = page.next;
            }
        }
        Ok(log.add_batch(&records)?)
    }

    fn read(&mut self, queue: Id, seqs: Range<u64>) -> Result<Page> {
        let (sender, pages) = mpsc::channel();
        let done = Box::new(move |page| _ = sender.send(page));
        self.store.read(Read { queue, seqs, max_bytes: MAX_RUN_BYTES, done });
        self.workers.run_until_idle()?;
        pages.try_recv().context("the copy's messages cannot be read")
    }
}
