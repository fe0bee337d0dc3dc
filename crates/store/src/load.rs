//! Making the index from the rows of a checkpoint.

use std::collections::BTreeMap;

use crate::extent::{Block, Extent, ExtentKey};
use crate::index::Index;
use crate::shared::SHARED_LANE;
use crate::shared::reference::Reference;
use crate::shared::references::{EncodedList, References};

impl Index {
    /// Both lists are in the order of their keys.
    pub(crate) fn load(
        extents: Vec<(ExtentKey, Extent)>,
        references: Vec<(ExtentKey, EncodedList)>,
    ) -> Self {
        let mut index = Self::default();
        index.references = References::load(references);
        let shared = extents.iter().filter(|((queue, _), _)| *queue == SHARED_LANE);
        let ends = shared.map(|((_, first), extent)| first.saturating_add(extent.slots.into()));
        // On a full disk a checkpoint may refer to messages that it has not copied, since the
        // journal settles them. Their numbers are not used again either.
        index.next_shared_seq = ends.fold(index.references.counts().end(), u64::max);

        let mut shared_blocks = blocks_of_several(&extents);
        for (key, extent) in extents {
            match shared_blocks.get_mut(&extent.block) {
                Some(shared_seq) => index.migrate(key, &extent, shared_seq),
                None => index.insert(key, extent),
            }
        }
        // The queues that were left for these did not store them durably.
        for unreferenced in index.references.counts().zeros(0..index.next_shared_seq) {
            index.settle(SHARED_LANE, unreferenced);
        }
        index
    }

    /// Formats 1 and 2 gave each queue of a fan-out an extent on the same block. This puts
    /// references in the place of one. Nothing is copied, and the next checkpoint commits all of it
    /// or none. `shared_seq` is where the block is in the shared lane, once it is there.
    fn migrate(&mut self, key: ExtentKey, extent: &Extent, shared_seq: &mut Option<u64>) {
        let (queue, first) = key;
        let shared_seq = *shared_seq.get_or_insert_with(|| {
            let seqs = self.insert_shared(Extent::new(extent.block, extent.slots, true));
            self.stale.insert((SHARED_LANE, seqs.start));
            seqs.start
        });
        self.stale.insert(key);
        let whole = Reference {
            seq: first,
            shared_seq,
            messages: extent.slots.into(),
            bytes: extent.block.len.into(),
            is_exact: true,
            is_durable: true,
        };
        for slots in extent.live_runs() {
            if let Some(live) =
                whole.within(&(first + slots.start as u64..first + slots.end as u64))
            {
                self.references.add(live.shared_seqs(), [(queue, live)]);
            }
        }
    }
}

fn blocks_of_several(extents: &[(ExtentKey, Extent)]) -> BTreeMap<Block, Option<u64>> {
    let mut blocks: Vec<_> = extents.iter().map(|(_, extent)| extent.block).collect();
    blocks.sort();
    let repeated = blocks.windows(2).filter(|pair| pair[0] == pair[1]);
    repeated.map(|pair| (pair[0], None)).collect()
}
