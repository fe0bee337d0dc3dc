//! A disk in memory that forgets what a real one may forget, and fails as a real one may fail.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::{io, iter, mem};

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use rustix::io::Errno;

use super::{Disk, DiskFile};

/// A write is atomic only within one sector.
const SECTOR: usize = 512;
const PAGE: usize = 4096;

/// Clones share the disk. At a power cut, each unsynced sector, change of size and change of name
/// is kept or lost on its own, so writes are torn, dropped and in effect reordered.
#[derive(Debug, Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

#[derive(Debug, Clone, Default)]
struct State {
    names: Volatile<Names, NameChange>,
    inodes: Vec<Volatile<Data, DataChange>>,
    /// How many more operations that change the disk will succeed.
    changes_left: Option<u64>,
    changes: u64,
    /// How many bytes the files may have together.
    capacity: Option<u64>,
    /// By the count of `changes` at which each comes: an error, and how many times in a row.
    planned_errors: BTreeMap<u64, (Errno, u32)>,
    ignores_syncs: bool,
    digest: crc32fast::Hasher,
}

type Names = BTreeMap<String, usize>;

/// Copies share their pages, and a page of zeros is left out, so that a sync or a crash is cheap.
#[derive(Debug, Clone, Default)]
struct Data {
    size: usize,
    pages: BTreeMap<usize, Arc<[u8; PAGE]>>,
}

/// A value as it is read, as it was last synced, and the changes between the two.
#[derive(Debug, Clone)]
struct Volatile<T, C> {
    current: T,
    synced: T,
    unsynced: Vec<C>,
}

trait Change<T>: Sized {
    fn apply(&self, value: &mut T);

    /// The parts that are each kept or lost whole.
    fn atoms(self) -> Vec<Self> {
        vec![self]
    }
}

#[derive(Debug, Clone)]
struct NameChange {
    unlink: Option<String>,
    link: Option<(String, usize)>,
}

#[derive(Debug, Clone)]
enum DataChange {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Change<Names> for NameChange {
    fn apply(&self, names: &mut Names) {
        if let Some(name) = &self.unlink {
            names.remove(name);
        }
        names.extend(self.link.clone());
    }
}

impl Change<Data> for DataChange {
    fn apply(&self, data: &mut Data) {
        match self {
            Self::Resize(size) => {
                data.size = *size;
                data.pages.split_off(&size.div_ceil(PAGE));
                if let Some(last) = data.pages.get_mut(&(size / PAGE)) {
                    Arc::make_mut(last)[size % PAGE..].fill(0);
                }
            }
            Self::Write(offset, bytes) => {
                for (at, len) in pieces(*offset, bytes.len(), PAGE) {
                    let page = data.pages.entry(at / PAGE).or_insert_with(|| Arc::new([0; PAGE]));
                    Arc::make_mut(page)[at % PAGE..][..len]
                        .copy_from_slice(&bytes[at - offset..][..len]);
                    data.size = data.size.max(at + len);
                }
            }
        }
    }

    fn atoms(self) -> Vec<Self> {
        let Self::Write(offset, bytes) = self else { return vec![self] };
        let sector =
            |(at, len): (usize, usize)| Self::Write(at, bytes[at - offset..][..len].into());
        pieces(offset, bytes.len(), SECTOR).map(sector).collect()
    }
}

/// Cuts a range at each multiple of `unit`, into offsets and lengths.
fn pieces(offset: usize, len: usize, unit: usize) -> impl Iterator<Item = (usize, usize)> {
    let end = offset + len;
    let starts = iter::successors(Some(offset), move |at| Some(at - at % unit + unit));
    starts.take_while(move |at| *at < end).map(move |at| (at, (unit - at % unit).min(end - at)))
}

impl<T: Default, C> Default for Volatile<T, C> {
    fn default() -> Self {
        Self { current: T::default(), synced: T::default(), unsynced: Vec::new() }
    }
}

impl<T: Clone, C: Change<T>> Volatile<T, C> {
    fn change(&mut self, change: C) {
        change.apply(&mut self.current);
        self.unsynced.push(change);
    }

    fn sync(&mut self) {
        self.unsynced.clear();
        self.synced = self.current.clone();
    }

    fn lose_power(&mut self, rng: &mut Rng) {
        let survival = [0.0, 0.5, 0.9, 1.0][rng.usize(..4)];
        let atoms = mem::take(&mut self.unsynced).into_iter().flat_map(C::atoms);
        atoms.filter(|_| rng.f64() < survival).for_each(|atom| atom.apply(&mut self.synced));
        self.current = self.synced.clone();
    }
}

impl SimulatedDisk {
    /// Lets `count` more writes, syncs or changes of name succeed, and fails all after them.
    pub fn fail_after(&self, count: u64) {
        self.0.lock().changes_left = Some(count);
    }

    /// From now on the files can grow by only this much, and by what they give back.
    pub fn leave_free(&self, bytes: u64) {
        let mut state = self.0.lock();
        state.capacity = Some(state.used().saturating_add(bytes));
    }

    /// Lets `count` more changes succeed, fails the next `times` with `error`, and then works again.
    /// A write that fails leaves its first half, and a file's sync drops any part of what it covers.
    pub fn falter_after(&self, count: u64, error: Errno, times: u32) {
        let mut state = self.0.lock();
        let due = state.changes + count;
        state.planned_errors.insert(due, (error, times));
    }

    /// From now on a sync succeeds and does nothing, as on a disk whose cache lies.
    pub fn ignore_syncs(&self) {
        self.0.lock().ignores_syncs = true;
    }

    /// How many writes, syncs and changes of name have succeeded.
    pub fn changes(&self) -> u64 {
        self.0.lock().changes
    }

    /// A checksum of every write so far, in order.
    pub fn digest(&self) -> u32 {
        self.0.lock().digest.clone().finalize()
    }

    /// A copy to look at, while this disk stays in use.
    pub fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(self.0.lock().clone())))
    }

    /// The disk as the next process finds it after this one is killed: the page cache is intact.
    pub fn after_kill(&self) -> Self {
        let mut state = self.0.lock();
        state.changes_left = Some(0);
        state.planned_errors.clear();
        let next = State { changes_left: None, changes: 0, ..state.clone() };
        Self(Arc::new(Mutex::new(next)))
    }

    /// The disk as the next process finds it after a power cut.
    pub fn after_power_cut(&self, seed: u64) -> Self {
        let next = self.after_kill();
        let mut rng = Rng::with_seed(seed);
        let mut guard = next.0.lock();
        let State { names, inodes, .. } = &mut *guard;
        names.lose_power(&mut rng);
        let mut before = mem::take(inodes);
        // Files with no name are gone. One may have two, if only a part of its renaming is kept.
        let mut renumbered = BTreeMap::new();
        for inode in names.current.values_mut() {
            *inode = *renumbered.entry(*inode).or_insert_with(|| {
                inodes.push(mem::take(&mut before[*inode]));
                inodes.len() - 1
            });
        }
        names.sync();
        inodes.iter_mut().for_each(|inode| inode.lose_power(&mut rng));
        drop(guard);
        next
    }

    /// `apply_partly` does what is left of the change if it fails with the power on.
    fn for_change_or(
        &self,
        apply_partly: impl FnOnce(&mut State),
    ) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        if let Some(left) = &mut state.changes_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the power is off"))?;
        }
        let changes = state.changes;
        if let Some((error, times @ 1..)) = state.planned_errors.get_mut(&changes) {
            *times -= 1;
            let error = *error;
            apply_partly(&mut state);
            return Err(error.into());
        }
        state.changes += 1;
        Ok(state)
    }

    fn for_change(&self) -> io::Result<MutexGuard<'_, State>> {
        self.for_change_or(|_| {})
    }

    fn file(&self, inode: usize) -> Box<dyn DiskFile> {
        Box::new(SimulatedFile { disk: self.clone(), inode })
    }
}

impl State {
    fn used(&self) -> u64 {
        self.names.current.values().map(|inode| self.inodes[*inode].current.size as u64).sum()
    }

    fn free_space(&self) -> u64 {
        self.capacity.map_or(u64::MAX, |capacity| capacity.saturating_sub(self.used()))
    }

    fn max_size(&self, inode: usize) -> u64 {
        (self.inodes[inode].current.size as u64).saturating_add(self.free_space())
    }

    fn inode(&self, name: &str) -> io::Result<usize> {
        let found = self.names.current.get(name).copied();
        found.ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}

impl Disk for SimulatedDisk {
    fn path(&self) -> &Path {
        Path::new("simulated")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().names.current.keys().cloned().collect())
    }

    fn free_space(&self) -> io::Result<u64> {
        Ok(self.0.lock().free_space())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut state = self.for_change()?;
        let inode = state.inodes.len();
        state.inodes.push(Volatile::default());
        state.names.change(NameChange { unlink: None, link: Some((name.to_owned(), inode)) });
        Ok(self.file(inode))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(self.file(self.0.lock().inode(name)?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.for_change()?;
        let link = Some((to.to_owned(), state.inode(from)?));
        state.names.change(NameChange { unlink: Some(from.to_owned()), link });
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.for_change()?;
        state.inode(name)?;
        state.names.change(NameChange { unlink: Some(name.to_owned()), link: None });
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.for_change()?;
        if !state.ignores_syncs {
            state.names.sync();
        }
        Ok(())
    }
}

#[derive(Debug)]
struct SimulatedFile {
    disk: SimulatedDisk,
    inode: usize,
}

impl DiskFile for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.0.lock().inodes[self.inode].current.size as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let state = self.disk.0.lock();
        let offset = offset as usize;
        let data = &state.inodes[self.inode].current;
        if offset + buffer.len() > data.size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        for (at, len) in pieces(offset, buffer.len(), PAGE) {
            let page = data.pages.get(&(at / PAGE)).map_or(&[0; PAGE], |page| page);
            buffer[at - offset..][..len].copy_from_slice(&page[at % PAGE..][..len]);
        }
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let write = |state: &mut State, bytes: &[u8]| {
            state.digest.update(&offset.to_be_bytes());
            state.digest.update(bytes);
            state.inodes[self.inode].change(DataChange::Write(offset as usize, bytes.to_vec()));
        };
        let mut state = self.disk.for_change_or(|state| write(state, &bytes[..bytes.len() / 2]))?;
        let room = state.max_size(self.inode).saturating_sub(offset);
        let fitting = &bytes[..room.min(bytes.len() as u64) as usize];
        write(&mut state, fitting);
        if fitting.len() < bytes.len() {
            return Err(Errno::NOSPC.into());
        }
        Ok(())
    }

    fn resize(&self, size: u64) -> io::Result<()> {
        let mut state = self.disk.for_change()?;
        if size > state.max_size(self.inode) {
            return Err(Errno::NOSPC.into());
        }
        state.inodes[self.inode].change(DataChange::Resize(size as usize));
        Ok(())
    }

    fn preallocate(&self, size: u64) -> io::Result<()> {
        self.resize(size)
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.disk.for_change_or(|state| {
            state.inodes[self.inode].lose_power(&mut Rng::with_seed(state.changes));
        })?;
        if !state.ignores_syncs {
            state.inodes[self.inode].sync();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_power_cut_keeps_what_was_synced_and_any_part_of_the_rest() {
        let disk = SimulatedDisk::default();
        let file = disk.create("kept").unwrap();
        file.write_at(0, &[1; 3 * SECTOR]).unwrap();
        file.sync().unwrap();
        disk.sync().unwrap();
        file.write_at(SECTOR as u64, &[2; 2 * SECTOR]).unwrap();
        disk.create("unsynced").unwrap();

        let mut contents = BTreeSet::new();
        let mut listings = BTreeSet::new();
        for seed in 0..100 {
            let after = disk.after_power_cut(seed);
            let mut bytes = [0; 3 * SECTOR];
            after.open("kept").unwrap().read_at(0, &mut bytes).unwrap();
            contents.insert([bytes[0], bytes[SECTOR], bytes[2 * SECTOR]]);
            listings.insert(after.list().unwrap().join(" "));
        }
        assert_eq!(contents, [[1, 1, 1], [1, 1, 2], [1, 2, 1], [1, 2, 2]].into());
        assert_eq!(listings, ["kept".to_owned(), "kept unsynced".to_owned()].into());
    }

    #[test]
    fn a_write_that_fails_leaves_a_part_and_the_disk_works_again() {
        let disk = SimulatedDisk::default();
        disk.falter_after(1, Errno::NOSPC, 2);
        let file = disk.create("file").unwrap();
        for _ in 0..2 {
            let error = file.write_at(0, &[1; 3 * PAGE]).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::StorageFull);
        }
        assert_eq!(file.size().unwrap() as usize, 3 * PAGE / 2);

        file.resize(PAGE as u64 - 1).unwrap();
        file.write_at(PAGE as u64 + 1, &[2]).unwrap();
        let mut bytes = [9; 4];
        file.read_at(PAGE as u64 - 2, &mut bytes).unwrap();
        assert_eq!(bytes, [1, 0, 0, 2]);
    }
}
