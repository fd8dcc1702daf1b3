//! One input of a session: reading it, making outputs of it, and finishing with it.

use std::cell::OnceCell;
use std::io::Read;

use serde::{Deserialize, Serialize};

use crate::column::{self, Column};
use crate::host::{session as host, streams};
use crate::session::NamedAttribute;
use crate::{Context, Error, Output, Reader, Relationship, Result, Session, Writer};

/// A claimed flowfile. It lives on in its outputs: with one it has been transferred or transformed,
/// with several cloned or split, and with none removed. They inherit all but its content.
#[derive(Clone, Copy)]
pub struct Record<'s> {
    session: &'s Session,
    pub(crate) index: u32,
}

impl<'s> Record<'s> {
    #[inline]
    pub(crate) fn new(session: &'s Session, index: u32) -> Self {
        Self { session, index }
    }

    pub(crate) fn indexes(records: &[Record]) -> Vec<u32> {
        records.iter().map(|record| record.index).collect()
    }

    #[inline(always)]
    pub(crate) fn row(self) -> usize {
        self.index as usize
    }

    #[inline(always)]
    fn contents(self) -> &'s Column {
        self.session.columns.contents.get_or_init(host::contents)
    }

    #[inline(always)]
    pub(crate) fn content_mark(self) -> u8 {
        self.contents().mark(self.row())
    }

    /// The session, for state, counters and the like.
    pub fn session(self) -> &'s Session {
        self.session
    }

    /// The whole content: empty for a tombstone or a tick. [`Self::reader`] reads what may not fit in memory.
    #[inline(always)]
    pub fn content(self) -> &'s [u8] {
        self.small_content().unwrap_or_else(|| self.load())
    }

    #[inline(always)]
    pub(crate) fn small_content(self) -> Option<&'s [u8]> {
        let contents = self.contents();
        (contents.mark(self.row()) != column::LARGE).then(|| contents.bytes(self.row()))
    }

    #[cold]
    fn load(self) -> &'s [u8] {
        let session = self.session;
        let large = session.columns.large.get_or_init(|| vec![OnceCell::new(); session.offered()]);
        large[self.row()].get_or_init(|| {
            let size = usize::try_from(self.size()).expect("the content fits in memory");
            let mut content = vec![0; size];
            self.reader().read_exact(&mut content).expect("content is as long as its size");
            session.note_loaded(size);
            content
        })
    }

    /// The content as text. It is `invalid` if it is not UTF-8.
    pub fn text(self) -> Result<&'s str> {
        str::from_utf8(self.content()).or_invalid("the record is not UTF-8 text")
    }

    /// The content read as JSON, from which `T` may borrow. It is `invalid` if it does not fit.
    pub fn json<T: Deserialize<'s>>(self) -> Result<T> {
        let text = self.text()?;
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        serde_json::from_str(text).or_invalid("the record is not the expected JSON")
    }

    /// The content as a stream, in constant memory.
    pub fn reader(self) -> Reader<'s> {
        self.reader_at(0)
    }

    /// Like [`Self::reader`], from this byte on.
    pub fn reader_at(self, offset: u64) -> Reader<'s> {
        Reader::new(self, offset)
    }

    /// The content's length in bytes.
    pub fn size(self) -> u64 {
        self.small_content()
            .map_or_else(|| streams::size(self.index), |content| content.len() as u64)
    }

    /// Whether the content is null, which is not the same as empty.
    #[inline(always)]
    pub fn is_tombstone(self) -> bool {
        self.content_mark() == column::NULL
    }

    /// Whether this is a tick: one of the node's `every`, or a [mark tick](Self::is_mark_tick).
    #[inline(always)]
    pub fn is_tick(self) -> bool {
        matches!(self.content_mark(), column::TICK | column::LAST_TICK) || self.is_mark_tick()
    }

    /// Whether this is the tick that follows the end of the lane's input.
    pub fn is_last_tick(self) -> bool {
        self.content_mark() == column::LAST_TICK
    }

    /// The key, if there is one.
    pub fn key(self) -> Option<&'s [u8]> {
        self.session.columns.keys.get_or_init(host::keys).get(self.row())
    }

    /// Milliseconds since 1970, if the record has a timestamp.
    pub fn timestamp(self) -> Option<i64> {
        Some(self.session.columns.timestamps.get_or_init(host::timestamps)[self.row()])
            .filter(|&ms| ms != -1)
    }

    /// The headers in order. Names may repeat and values may be null.
    pub fn headers(self) -> impl Iterator<Item = (&'s [u8], Option<&'s [u8]>)> {
        let headers = self.session.columns.headers.get_or_init(host::headers);
        headers
            .entries(self.row())
            .map(|entry| (headers.names.bytes(entry), headers.values.get(entry)))
    }

    /// The value of the last header of this name, unless that is null.
    pub fn header(self, name: &str) -> Option<&'s [u8]> {
        self.headers().filter(|(known, _)| *known == name.as_bytes()).last()?.1
    }

    /// Every attribute. [`Self::attribute`] costs less.
    pub fn attributes(self) -> impl Iterator<Item = (&'s str, &'s str)> {
        self.session.columns.attributes.get_or_init(|| host::attributes().into()).row(self.row())
    }

    /// One attribute, if the record has it.
    pub fn attribute(self, name: &str) -> Option<&'s str> {
        let fetch = || NamedAttribute {
            name: name.to_owned(),
            values: host::attribute(name).into(),
            next: OnceCell::new(),
        };
        let mut link = &self.session.columns.named;
        loop {
            let attribute = link.get_or_init(|| Box::new(fetch()));
            if attribute.name == name {
                return attribute.values.get(self.row());
            }
            link = &attribute.next;
        }
    }

    /// How often this node has tried the record before: 0 the first time.
    pub fn attempts(self) -> u32 {
        self.session.columns.attempts.get_or_init(host::attempts)[self.row()]
    }

    /// The relationship by which the record came.
    pub fn came_by(self) -> &'s str {
        self.session.columns.came_by.get_or_init(|| host::came_by().into()).text(self.row())
    }

    /// Whether this is what an earlier trigger sent to [`REMAINDER`](crate::REMAINDER).
    pub fn is_remainder(self) -> bool {
        self.came_by() == "(remainder)"
    }

    /// Makes an output with the same content, which is not copied. Call it again for a clone.
    #[inline(always)]
    pub fn transfer(self, to: Relationship) -> Output<'s> {
        self.session.emit_row(&[self.index], to, |column| column.push_mark(column::PARENTS_CONTENT))
    }

    /// Makes an output with new content.
    #[inline(always)]
    pub fn emit(self, to: Relationship, content: impl AsRef<[u8]>) -> Output<'s> {
        self.session.emit(&[self.index], to, content.as_ref())
    }

    /// Makes an output of what `write` puts into an empty buffer, which is reused from record to record.
    #[inline]
    pub fn emit_with(
        self,
        to: Relationship,
        write: impl FnOnce(&mut Vec<u8>) -> Result,
    ) -> Result<Output<'s>> {
        let mut buffer = self.session.scratch.take();
        buffer.clear();
        let output = write(&mut buffer).map(|()| self.emit(to, &buffer));
        self.session.scratch.set(buffer);
        output
    }

    /// Makes an output of `value` as compact JSON.
    pub fn emit_json(self, to: Relationship, value: &impl Serialize) -> Result<Output<'s>> {
        self.emit_with(to, |buffer| {
            serde_json::to_writer(buffer, value).or_invalid("the output is not JSON")
        })
    }

    /// Makes an output whose content is null.
    pub fn emit_tombstone(self, to: Relationship) -> Output<'s> {
        self.session.emit_row(&[self.index], to, |column| column.push_mark(column::NULL))
    }

    /// Starts an output of any size, which [`Writer::finish`] completes.
    pub fn writer(self, to: Relationship) -> Writer<'s> {
        Writer::new(self.session, vec![self.index], to)
    }

    /// Records in provenance that the record was sent to `uri`. A `forced` event is kept even if the
    /// record fails or the session rolls back: use it for what cannot be taken back.
    pub fn report_send(self, uri: &str, forced: bool) {
        self.report("SEND", uri, forced);
    }

    /// Records in provenance that data for the record came from `uri`.
    pub fn report_receive(self, uri: &str) {
        self.report("RECEIVE", uri, false);
    }

    fn report(self, event: &str, uri: &str, forced: bool) {
        self.session.pending.borrow_mut().charge(uri.len());
        host::report(self.index, event, uri, forced);
    }

    /// Finishes with the record. With no outputs, that removes it.
    ///
    /// Only for records from [`Session::records`]: a [`Processor`](crate::Processor) just returns.
    #[inline(always)]
    pub fn settle(self) {
        self.session.pending.borrow_mut().settle(self.index);
    }

    /// Fails the record in place of settling it, and discards its outputs and state writes.
    pub fn fail(self, error: Error) {
        self.session.flush();
        self.session.timers.forget_progress();
        if host::fail(self.index, &error.into_wire()) {
            self.session.stop();
        }
    }

    /// Settles the record, or fails it with the error.
    #[inline(always)]
    pub fn finish(self, result: Result) {
        match result {
            Ok(()) => self.settle(),
            Err(error) => self.fail(error),
        }
    }

    #[inline(always)]
    pub(crate) fn finish_unless_rolled_back(self, result: Result) {
        if !self.session.is_rolled_back() {
            self.finish(result);
        }
    }
}
