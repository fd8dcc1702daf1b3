//! The records of a lane's open files, on the local disk.
//!
//! A lane has one temporary file for each roll, however many folders its records go to. A delivery adds
//! a *run* of records for each of its folders. A run begins with a link to the folder's run before it, so
//! memory holds only each folder's last link. Nothing here needs to survive a crash, because none of
//! these records is committed.
//!
//! ```text
//! run:    link to the run before (5 x u64), record, record, ...
//! record: its number in the lane (u64), length (u32), bytes
//! ```

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use headrace_core::{LaneId, RollPlace};
use parking_lot::Mutex;

use crate::layout::Layout;

const LINK: usize = 40;
const RECORD_HEAD: usize = 12;
/// A lane rolls when it has this many open files, whatever their sizes.
const MOST_FOLDERS: usize = 1000;

/// The spools of one sink. They outlast a reload of it.
#[derive(Default)]
pub struct Spools(Mutex<Lanes>);

#[derive(Default)]
struct Lanes {
    open: HashMap<LaneId, Arc<Mutex<Spool>>>,
    /// A delivery that is under way when its lane goes must not leave a new spool behind.
    gone: HashSet<LaneId>,
}

#[derive(Default)]
pub struct Spool {
    segments: Vec<Segment>,
    /// The runs of the last delivery, until the flow is known to have counted its records.
    unconfirmed: Vec<(String, Link)>,
}

/// What was written between the beginnings of two rolls, under one layout.
struct Segment {
    file: Arc<File>,
    length: u64,
    layout: Arc<Layout>,
    /// How many of the lane's records had rolled when it was begun.
    rolled: u64,
    /// The number after that of its last record.
    end: u64,
    folders: HashMap<String, Folder>,
}

#[derive(Clone, Copy, Default)]
struct Folder {
    last: Link,
    bytes: u64,
}

/// Where a run lies, and what it has. The default leads nowhere.
#[derive(Clone, Copy, Default)]
struct Link {
    offset: u64,
    length: u64,
    first: u64,
    last: u64,
    /// Those of its records, without their heads.
    bytes: u64,
}

/// A run that is being gathered in memory.
pub struct Run {
    pub folder: String,
    buffer: Vec<u8>,
    link: Link,
}

/// The runs of one folder in one segment, of which some records are wanted.
pub struct Chain {
    pub folder: String,
    pub layout: Arc<Layout>,
    file: Arc<File>,
    last: Link,
    wanted: Range<u64>,
}

impl Spools {
    pub fn of(&self, lane: LaneId) -> Arc<Mutex<Spool>> {
        let mut lanes = self.0.lock();
        if lanes.gone.contains(&lane) {
            Arc::default()
        } else {
            lanes.open.entry(lane).or_default().clone()
        }
    }

    pub fn forget(&self, lane: LaneId) {
        let mut lanes = self.0.lock();
        lanes.open.remove(&lane);
        lanes.gone.insert(lane);
    }
}

impl Run {
    pub fn new(folder: &str) -> Self {
        Self { folder: folder.into(), buffer: vec![0; LINK], link: Link::default() }
    }

    /// Adds the record that `encode` appends, unless that fails, and returns its length.
    pub fn push<E>(
        &mut self,
        number: u64,
        encode: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<usize, E> {
        let start = self.buffer.len();
        self.buffer.extend_from_slice(&number.to_le_bytes());
        self.buffer.extend_from_slice(&[0; 4]);
        encode(&mut self.buffer).inspect_err(|_| self.buffer.truncate(start))?;
        let length = self.buffer.len() - start - RECORD_HEAD;
        self.buffer[start + 8..][..4].copy_from_slice(&(length as u32).to_le_bytes());
        if start == LINK {
            self.link.first = number;
        }
        (self.link.last, self.link.bytes) = (number, self.link.bytes + length as u64);
        Ok(length)
    }
}

impl Spool {
    /// Adds the runs of a delivery, or none of them. Returns whether the lane should now roll, because
    /// a folder has `size` bytes or there are too many.
    pub fn append(
        &mut self,
        place: RollPlace,
        mut runs: Vec<Run>,
        layout: &Arc<Layout>,
        (scratch, size): (&Path, u64),
    ) -> io::Result<bool> {
        self.confirm(place.next);
        self.unconfirmed.clear();
        runs.retain(|run| run.buffer.len() > LINK);
        if runs.is_empty() {
            return Ok(false);
        }
        let is_current =
            |it: &Segment| it.rolled == place.rolled && Arc::ptr_eq(&it.layout, layout);
        if !self.segments.last().is_some_and(is_current) {
            self.segments.push(Segment {
                file: Arc::new(tempfile::tempfile_in(scratch)?),
                length: 0,
                layout: layout.clone(),
                rolled: place.rolled,
                end: place.next,
                folders: HashMap::default(),
            });
        }
        let segment = self.segments.last_mut().expect("there is one now");
        let (mut offset, mut links, mut is_full) = (segment.length, Vec::new(), false);
        for Run { folder, mut buffer, link } in runs {
            let before = segment.folders.get(&folder).copied().unwrap_or_default();
            buffer[..LINK].copy_from_slice(&before.last.to_bytes());
            segment.file.write_all_at(&buffer, offset)?;
            is_full |= before.bytes + link.bytes >= size;
            links.push((folder, Link { offset, length: buffer.len() as u64, ..link }));
            offset += buffer.len() as u64;
        }
        (segment.length, self.unconfirmed) = (offset, links);
        Ok(is_full || segment.folders.len().max(self.unconfirmed.len()) >= MOST_FOLDERS)
    }

    /// What there is of these records, oldest first.
    pub fn chains(&mut self, wanted: &Range<u64>) -> Vec<Chain> {
        self.confirm(wanted.end);
        let mut chains = Vec::new();
        for Segment { file, layout, folders, .. } in &self.segments {
            chains.extend(folders.iter().map(|(folder, own)| Chain {
                folder: folder.clone(),
                layout: layout.clone(),
                file: file.clone(),
                last: own.last,
                wanted: wanted.clone(),
            }));
        }
        chains
    }

    /// Gives back the disk space of the records before this one, as far as it can.
    pub fn drop_before(&mut self, number: u64) {
        let settled = self.segments.len() - usize::from(!self.unconfirmed.is_empty());
        self.segments.extract_if(..settled, |segment| segment.end <= number).for_each(drop);
    }

    /// Takes in the last delivery, if it is among the records that the flow has `counted`.
    fn confirm(&mut self, counted: u64) {
        let Some(segment) = self.segments.last_mut() else { return };
        if self.unconfirmed.iter().any(|(_, link)| link.first < counted) {
            for (folder, last) in self.unconfirmed.drain(..) {
                segment.end = segment.end.max(last.last + 1);
                let folder = segment.folders.entry(folder).or_default();
                *folder = Folder { last, bytes: folder.bytes + last.bytes };
            }
        }
    }
}

impl Link {
    fn to_bytes(self) -> Vec<u8> {
        let Self { offset, length, first, last, bytes } = self;
        [offset, length, first, last, bytes].map(u64::to_le_bytes).concat()
    }

    fn from_bytes(all: &[u8; LINK]) -> Self {
        let [offset, length, first, last, bytes] =
            std::array::from_fn(|index| u64::from_le_bytes(all.as_chunks().0[index]));
        Self { offset, length, first, last, bytes }
    }
}

/// Reads the wanted records of some chains, in order.
pub struct Records {
    /// The runs that are still to be read, last first.
    runs: Vec<(Arc<File>, Link, Range<u64>)>,
    /// The run that is being read, and the numbers that are wanted of it.
    current: Option<(BufReader<Span>, Range<u64>)>,
    record: Vec<u8>,
    has_record: bool,
    /// About the size of all the records.
    pub bytes: u64,
}

/// A part of a file.
struct Span(Arc<File>, Range<u64>);

impl Records {
    pub fn of(chains: &[Chain]) -> io::Result<Self> {
        let (mut runs, mut bytes) = (Vec::new(), 0);
        for Chain { file, last, wanted, .. } in chains.iter().rev() {
            let mut link = *last;
            while link.length > 0 && link.last >= wanted.start {
                if link.first < wanted.end {
                    bytes += link.bytes;
                    runs.push((file.clone(), link, wanted.clone()));
                }
                let mut before = [0; LINK];
                file.read_exact_at(&mut before, link.offset)?;
                link = Link::from_bytes(&before);
            }
        }
        Ok(Self { runs, current: None, record: Vec::new(), has_record: false, bytes })
    }

    /// The next record. It stays the next until it is [passed](Self::pass).
    pub fn peek(&mut self) -> io::Result<Option<&[u8]>> {
        while !self.has_record {
            let is_read =
                |it: &BufReader<Span>| it.buffer().is_empty() && it.get_ref().1.is_empty();
            let Some((reader, wanted)) = self.current.as_mut().filter(|(it, _)| !is_read(it))
            else {
                let Some((file, link, wanted)) = self.runs.pop() else { return Ok(None) };
                let span = Span(file, link.offset + LINK as u64..link.offset + link.length);
                let capacity = link.length.min(256 << 10) as usize;
                self.current = Some((BufReader::with_capacity(capacity, span), wanted));
                continue;
            };
            let (mut number, mut length) = ([0; 8], [0; 4]);
            reader.read_exact(&mut number)?;
            reader.read_exact(&mut length)?;
            self.record.resize(u32::from_le_bytes(length) as usize, 0);
            reader.read_exact(&mut self.record)?;
            self.has_record = wanted.contains(&u64::from_le_bytes(number));
        }
        Ok(Some(&self.record))
    }

    pub fn pass(&mut self) {
        self.has_record = false;
    }
}

impl Read for Span {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(file, left) = self;
        let wanted = (left.end - left.start).min(buffer.len() as u64) as usize;
        let read = file.read_at(&mut buffer[..wanted], left.start)?;
        left.start += read as u64;
        Ok(read)
    }
}
