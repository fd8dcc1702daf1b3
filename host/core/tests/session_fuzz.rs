//! Throws random calls and columns at a session, and compares what comes of it with a ledger of
//! the calls that it accepted. `SEED=n` repeats one case.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use headrace_core::{
    Abort, BatchBuilder, Body, Column, Ending, ErrorKind, FlowFile, Mark, MemoryState, NodeSpec,
    Order, Outputs, Pairs, RecordError, Report, Role, Session, Time,
};

const CASES: u64 = 50_000;
const RELATIONSHIPS: u32 = 2;

/// A guest that mostly keeps the rules, or it would never get past its first call.
struct Guest {
    rng: Rng,
    /// One argument in this many is wild.
    wildness: u32,
    session: Session,
    inputs: Vec<FlowFile>,
    ledger: Ledger,
}

#[derive(Default)]
struct Ledger {
    /// Whether each decided input was settled, as against failed.
    decided: BTreeMap<u32, bool>,
    committed: BTreeMap<u32, bool>,
    rolled_back: bool,
    /// The first parent, the relationship and the content.
    outputs: Vec<(u32, u32, Body)>,
    writes: Vec<(u32, Vec<u8>)>,
    streams: BTreeMap<u32, Vec<u8>>,
}

impl Guest {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut node = NodeSpec::new("fuzzed", Role::Processor);
        node.relationships.push("other".into());
        node.stateful = rng.u8(..10) > 0;
        node.settings.order = if rng.bool() { Order::Key } else { Order::Any };
        if rng.u8(..4) == 0 {
            node.settings.limits.output = rng.usize(..2000);
            node.settings.limits.stream = rng.u64(..10);
        }
        let input = |row| FlowFile {
            content: if rng.u8(..8) == 0 { Body::Null } else { Body::Bytes(vec![row; 3]) },
            key: rng.bool().then(|| vec![rng.u8(..2)]),
            headers: vec![(b"h".to_vec(), rng.bool().then(Vec::new)); rng.usize(..3)],
            timestamp: rng.bool().then(|| rng.i64(0..)),
            attributes: [("a".to_owned(), rng.u8(..2).to_string())].into(),
        };
        let inputs: Vec<_> = (0..=(seed % 9) as u8).map(input).collect();
        let mut batch = BatchBuilder::default();
        inputs.iter().for_each(|input| _ = batch.push_flowfile(input));
        let state = Arc::new(MemoryState::default());
        let session = Session::detached(node, batch.finish(), state, Time::from_millis(1000));
        let wildness = [8, 60, 1000][rng.usize(..3)];
        Self { rng, wildness, session, inputs, ledger: Ledger::default() }
    }

    fn wild(&mut self) -> bool {
        self.rng.u32(..self.wildness) == 0
    }

    fn number(&mut self, tame: u32) -> u32 {
        let wild = [0, tame.wrapping_add(1), self.rng.u32(..12), self.rng.u32(..), u32::MAX];
        if self.wild() { wild[self.rng.usize(..wild.len())] } else { tame }
    }

    fn list(&mut self, tame: impl IntoIterator<Item = u32>) -> Vec<u32> {
        let mut list: Vec<_> = tame.into_iter().map(|tame| self.number(tame)).collect();
        if self.wild() {
            list.resize(self.rng.usize(..list.len() + 3), 0);
        }
        list
    }

    fn undecided(&self) -> Vec<u32> {
        let all = 0..self.inputs.len() as u32;
        all.filter(|input| !self.ledger.decided.contains_key(input)).collect()
    }

    /// Up to `most` of these, in any order.
    fn some_of(&mut self, mut candidates: Vec<u32>, most: usize) -> Vec<u32> {
        self.rng.shuffle(&mut candidates);
        candidates.truncate(self.rng.usize(1..=most));
        self.list(candidates)
    }

    fn some_inputs(&mut self, most: usize) -> Vec<u32> {
        self.some_of(self.undecided(), most)
    }

    fn some_outputs(&mut self) -> Vec<u32> {
        let outputs = (0..).zip(&self.ledger.outputs);
        let open = outputs.filter(|(_, (parent, ..))| !self.ledger.committed.contains_key(parent));
        self.some_of(open.map(|(output, _)| output).collect(), 3)
    }

    fn bytes(&mut self) -> Vec<u8> {
        let letters = if self.wild() { 0..=255 } else { b'a'..=b'b' };
        (0..self.rng.usize(..4)).map(|_| self.rng.u8(letters.clone())).collect()
    }

    fn millis(&mut self) -> u64 {
        [0, 1, u64::MAX, self.rng.u64(..)][self.rng.usize(..4)]
    }

    fn duration(&mut self) -> Option<Duration> {
        self.rng.bool().then(|| Duration::from_millis(self.millis()))
    }

    fn column(&mut self, rows: usize, marks: &[Mark]) -> Result<Column, Abort> {
        let mut tame = Column::default();
        for _ in 0..rows {
            match self.rng.choice(marks).filter(|_| self.rng.u8(..3) == 0) {
                Some(&mark) => tame.push_mark(mark),
                None => tame.push(Some(&self.bytes())),
            }
        }
        let (data, ends, marks) = tame.into_parts();
        let marks = self.list(marks.into_iter().map(u32::from)).into_iter().map(|mark| mark as u8);
        Column::new(data, self.list(ends), marks.collect())
            .map_err(|cause| Abort::malformed("column", cause))
    }

    fn pairs(&mut self, rows: usize) -> Result<Pairs, Abort> {
        let each = self.rng.u32(..3);
        let (ends, entries) =
            (self.list((1..=rows as u32).map(|row| row * each)), rows * each as usize);
        Pairs::new(ends, self.column(entries, &[])?, self.column(entries, &[Mark::Null])?)
            .map_err(|cause| Abort::malformed("pairs", cause))
    }

    fn call(&mut self) -> Result<(), Abort> {
        match self.rng.u8(..40) {
            0..10 => self.emit(),
            10..15 => {
                let inputs = self.some_inputs(3);
                self.settle(&inputs)
            }
            15..18 => self.some_inputs(1).into_iter().try_for_each(|input| self.fail(input)),
            18..20 => {
                self.session.commit()?;
                self.ledger.commit();
                Ok(())
            }
            20..26 => self.edit(),
            26..31 => self.state(),
            31..35 => self.stream(),
            _ => self.other(),
        }
    }

    fn emit(&mut self) -> Result<(), Abort> {
        let (parents, merge) = (self.some_inputs(3), self.rng.u8(..6) == 0);
        let parent_ends = if merge { self.list([parents.len() as u32]) } else { self.list([]) };
        let count = if merge { 1 } else { parents.len() };
        let routed = if self.rng.bool() { count } else { 0 };
        let relationships: Vec<_> = (0..routed).map(|_| self.rng.u32(..RELATIONSHIPS)).collect();
        let relationships = self.list(relationships);
        let contents = self.column(count, &[Mark::Null, Mark::Inherited])?;
        let outputs = Outputs { parents, parent_ends, relationships, contents };
        self.session.emit(outputs.clone())?;

        for row in 0..outputs.contents.len() {
            let before = row.checked_sub(1).and_then(|before| outputs.parent_ends.get(before));
            let parent = outputs.parents[before.map_or(row, |&end| end as usize)];
            let content = match outputs.contents.mark(row) {
                Mark::Inherited => self.inputs[parent as usize].content.clone(),
                _ => {
                    outputs.contents.get(row).map_or(Body::Null, |bytes| Body::Bytes(bytes.into()))
                }
            };
            let relationship = outputs.relationships.get(row).copied().unwrap_or(0);
            self.ledger.outputs.push((parent, relationship, content));
        }
        Ok(())
    }

    fn settle(&mut self, inputs: &[u32]) -> Result<(), Abort> {
        self.session.settle(inputs)?;
        inputs.iter().for_each(|&input| self.ledger.decide(input, true));
        Ok(())
    }

    fn fail(&mut self, input: u32) -> Result<(), Abort> {
        let kind = if self.rng.bool() { ErrorKind::Invalid } else { ErrorKind::Transient };
        let error = RecordError::new(kind, "no").with_penalty(self.duration());
        self.session.fail(input, error)?;
        self.ledger.decide(input, false);
        Ok(())
    }

    fn edit(&mut self) -> Result<(), Abort> {
        let outputs = self.some_outputs();
        let rows = self.number(outputs.len() as u32).min(12) as usize;
        let (keys, pairs) = (self.column(rows, &[Mark::Null])?, self.pairs(rows)?);
        let (timestamps, penalty) = (vec![self.millis() as i64; rows], self.duration());
        match self.rng.u8(..5) {
            0 => self.session.set_keys(&outputs, keys),
            1 => self.session.set_timestamps(&outputs, &timestamps),
            2 => self.session.set_headers(&outputs, pairs),
            3 => self.session.set_attributes(&outputs, pairs),
            _ => self.session.penalize(&outputs, penalty),
        }
    }

    fn state(&mut self) -> Result<(), Abort> {
        let inputs = self.some_inputs(2);
        let (keys, prefix, after) = (self.column(inputs.len(), &[])?, self.bytes(), self.bytes());
        match self.rng.u8(..4) {
            0 => assert_eq!(self.session.state_get(&keys)?.len(), keys.len()),
            1 => {
                let (limit, after) = (self.number(2), self.rng.bool().then_some(&after[..]));
                let (keys, values) = self.session.state_scan(&prefix, after, limit)?;
                assert!(keys.len() == values.len() && keys.len() <= limit as usize);
                let in_range = |key: &[u8]| key.starts_with(&prefix) && Some(key) > after;
                assert!(keys.iter().is_sorted() && keys.iter().flatten().all(in_range));
            }
            _ => {
                let values = self.column(inputs.len(), &[Mark::Null])?;
                let ttl = vec![self.millis(); if self.rng.bool() { inputs.len() } else { 0 }];
                self.session.state_put(&inputs, keys.clone(), values, &ttl)?;
                let keys = keys.iter().flatten().map(Vec::from);
                self.ledger.writes.extend(inputs.into_iter().zip(keys));
            }
        }
        Ok(())
    }

    fn stream(&mut self) -> Result<(), Abort> {
        let Some(&open) = self.rng.choice(self.ledger.streams.keys()) else {
            self.ledger.streams.insert(self.session.stream_create()?, Vec::new());
            return Ok(());
        };
        let (content, bytes) = (self.number(open), self.bytes());
        self.session.stream_append(content, &bytes)?;
        self.ledger.streams.get_mut(&content).unwrap().extend(bytes);
        if let Some(&output) = self.some_outputs().first() {
            self.session.stream_attach(content, output)?;
            let bytes = self.ledger.streams.remove(&content).unwrap();
            self.ledger.outputs[output as usize].2 = Body::Bytes(bytes);
        }
        Ok(())
    }

    fn other(&mut self) -> Result<(), Abort> {
        let (input, duration, amount) = (self.number(0), self.duration(), self.millis());
        let text = String::from_utf8_lossy(&self.bytes()).repeat(self.number(1).min(300) as usize);
        let session = &mut self.session;
        match self.rng.u8(..13) {
            0 => {
                session.rollback(self.rng.bool(), duration);
                self.ledger.rolled_back = true;
            }
            1..3 => session.claim(input)?,
            3..5 => session.yield_for(duration, &text),
            5..7 => session.add_count(&format!("n{text}"), amount)?,
            7..9 => session.report(input, "SEND", &text, self.rng.bool())?,
            9..11 => {
                let read = session.stream_read(input, amount, self.rng.u32(..))?;
                assert_eq!(read.len() as u64, session.stream_size(input)?.saturating_sub(amount));
            }
            _ => {
                let columns = [session.contents(), session.keys(), session.attribute(&text)];
                let pairs = [session.headers().len(), session.attributes().len()];
                let mut rows = columns.iter().map(Column::len).chain(pairs);
                assert!(rows.all(|rows| rows == self.inputs.len()));
            }
        }
        Ok(())
    }

    fn trigger(&mut self) -> Result<Ending, Abort> {
        (0..self.rng.usize(..25)).try_for_each(|_| self.call())?;
        Ok(match self.rng.u8(..10) {
            0 => Ending::Trap(RecordError::new(ErrorKind::Trap, "died")),
            1 => Ending::Error(RecordError::transient("gave up")),
            2 => Ending::Returned,
            _ if self.ledger.rolled_back => Ending::Returned,
            _ => self.settle(&self.undecided()).map(|()| Ending::Returned)?,
        })
    }
}

impl Ledger {
    fn decide(&mut self, input: u32, settled: bool) {
        assert!(self.decided.insert(input, settled).is_none(), "input {input} is decided twice");
    }

    fn commit(&mut self) {
        if !self.rolled_back {
            self.committed.clone_from(&self.decided);
        }
    }

    /// An input that the report does not name stays queued. So one is lost only if it leaves
    /// without the guest's word, or without all that the guest made of it.
    fn check(&self, report: &Report, order: Order) {
        let settled: BTreeSet<_> = report.settled().map(|input| input as u32).collect();
        let failed = report.failed().map(|(input, _)| (input as u32, false));
        let leaving: BTreeMap<_, _> =
            settled.iter().map(|&input| (input, true)).chain(failed).collect();
        match order {
            Order::Any => assert_eq!(leaving, self.committed),
            // Some may be put back, to stay behind an earlier one with their key.
            Order::Key => {
                assert!(leaving.iter().all(|(at, how)| self.committed.get(at) == Some(how)))
            }
        }
        for relationship in 0..RELATIONSHIPS {
            let kept = self
                .outputs
                .iter()
                .filter(|(of, to, _)| settled.contains(of) && *to == relationship);
            let expected: Vec<_> = kept.map(|(.., content)| content.clone()).collect();
            let batch = report.outputs(relationship as usize);
            let made: Vec<_> = batch.iter().map(|record| FlowFile::from(record).content).collect();
            assert_eq!(made, expected);
        }
        let writes = self.writes.iter().filter(|(input, _)| settled.contains(input));
        assert!(
            report.writes().iter().map(|write| &write.key[..]).eq(writes.map(|(_, key)| &key[..]))
        );
    }
}

fn check_key_order(report: &Report, inputs: &[FlowFile]) {
    let refused = report.failed().filter(|(_, error)| error.kind == ErrorKind::Invalid);
    let gone: BTreeSet<_> = report.settled().chain(refused.map(|(input, _)| input)).collect();
    for &input in gone.iter().filter(|&&input| inputs[input].key.is_some()) {
        let mut earlier = (0..input).filter(|&earlier| inputs[earlier].key == inputs[input].key);
        assert!(earlier.all(|earlier| gone.contains(&earlier)), "input {input} overtook its key");
    }
}

/// Returns how the trigger ended, and whether anything came of it.
fn run(seed: u64) -> (Option<ErrorKind>, bool) {
    let mut guest = Guest::new(seed);
    let ending = guest.trigger().unwrap_or_else(Ending::from);
    let Guest { session, inputs, mut ledger, .. } = guest;
    let order = session.node().settings.order;
    let report = session.close(ending);
    let kind = match report.ending() {
        Ending::Returned => {
            ledger.commit();
            None
        }
        Ending::Error(error) | Ending::Trap(error) => Some(error.kind),
        Ending::Fault(fault) => panic!("a guest caused a fault of the host: {fault}"),
        Ending::Shortage(shortage) => panic!("a session alone caused a shortage: {shortage}"),
    };
    ledger.check(&report, order);
    if order == Order::Key {
        check_key_order(&report, &inputs);
    }
    (kind, !report.outputs(0).is_empty())
}

#[test]
fn random_calls_never_panic_the_host_or_lose_an_input() {
    if let Ok(seed) = std::env::var("SEED") {
        run(seed.parse().unwrap());
        return;
    }
    let mut seen = BTreeMap::new();
    for seed in 0..CASES {
        let outcome = std::panic::catch_unwind(|| run(seed));
        *seen.entry(outcome.unwrap_or_else(|_| panic!("repeat with SEED={seed}"))).or_insert(0) +=
            1;
    }
    // The test is worth little if its guests all die at once, or never.
    for kind in [None, Some(ErrorKind::Contract), Some(ErrorKind::Memory), Some(ErrorKind::Trap)] {
        for fruitful in [false, true] {
            assert!(seen.get(&(kind, fruitful)) > Some(&10), "{kind:?} is too rare: {seen:?}");
        }
    }
}
