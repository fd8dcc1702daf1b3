//! A guest that does everything that a guest can, at random.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use headrace_core::{
    Column, Ending, ErrorKind, HostFault, Order, Outputs, RecordError, Report, Role, Scope, Session,
};

use crate::account::{Account, Debt, StateWrite, Token, number};
use crate::shapes::{Habits, Work};

/// A path this long stops taking `other` and splitting, so that loops end.
const MAX_PATH: usize = 6;

pub struct Guest<'a> {
    pub habits: Habits,
    pub account: &'a mut Account,
    pub rng: &'a mut Rng,
    /// By the debt that is their value, whether or not they commit.
    pub writes: BTreeMap<Debt, StateWrite>,
}

impl Guest<'_> {
    pub fn run(&mut self, mut session: Session) -> Report {
        if session.node().role == Role::Sink {
            return self.deliver(session);
        }
        let ending = self.trigger(&mut session);
        let report = session.close(ending);
        let broke_a_rule =
            matches!(report.ending(), Ending::Trap(error) if error.kind == ErrorKind::Contract);
        assert!(!broke_a_rule, "{:?}", report.ending());
        report
    }

    fn happens(&mut self) -> bool {
        self.rng.f64() < self.habits.trouble
    }

    fn error(&mut self) -> RecordError {
        if self.rng.bool() { RecordError::invalid("no") } else { RecordError::transient("later") }
    }

    fn deliver(&mut self, mut session: Session) -> Report {
        session.leave_to_source(&"there".into());
        let mut written = Vec::new();
        for row in 0..session.batch().len() as u32 {
            if self.happens() {
                // It writes on, and the session must put back what would overtake.
                session.fail(row, self.error()).unwrap();
            } else if self.happens() {
                session.yield_for(None, "down");
                break;
            } else {
                written.push(row);
            }
        }
        session.close_delivery(&written)
    }

    fn trigger(&mut self, session: &mut Session) -> Ending {
        self.check_state(session);
        let (rows, mut merged) = (session.batch().len() as u32, Vec::new());
        for row in 0..rows {
            let token = self.account.token(session.batch().get(row as usize));
            if self.habits.poison && token.is_poison {
                return Ending::Trap(RecordError::new(ErrorKind::Trap, "poison"));
            }
            if self.happens() {
                match self.rng.u8(..7) {
                    0 => return Ending::Trap(RecordError::new(ErrorKind::Timeout, "slow")),
                    1 => return Ending::Trap(RecordError::new(ErrorKind::Memory, "large")),
                    2 => return Ending::Error(self.error()),
                    3 => return Ending::Fault(HostFault("disk".into())),
                    4 => {
                        session.claim(row + 1).unwrap();
                        session.rollback(self.rng.bool(), None);
                        return Ending::Returned;
                    }
                    5 => session.yield_for(Some(Duration::from_millis(50)), ""),
                    _ => {}
                }
                break;
            }
            if self.happens() {
                self.write(session, row, &token);
                self.emit(session, &[row], token, 0);
                if session.fail(row, self.error()).unwrap() {
                    break;
                }
            } else if self.habits.work == Work::Merge {
                merged.push(row);
            } else {
                self.process(session, row, token);
                if self.rng.u8(..10) == 0 {
                    session.commit().unwrap();
                }
            }
        }
        self.merge(session, &merged);
        Ending::Returned
    }

    fn process(&mut self, session: &mut Session, row: u32, mut token: Token) {
        token.debts.extend(self.write(session, row, &token));
        let work = self.habits.work;
        let children = match work {
            _ if self.happens() => 0,
            Work::Split(width) if token.path.len() < MAX_PATH / 2 => width,
            _ => 1,
        };
        for child in 0..children {
            self.emit(session, &[row], token.clone(), child);
        }
        session.settle(&[row]).unwrap();
    }

    fn merge(&mut self, session: &mut Session, rows: &[u32]) {
        let mut merged = Token::default();
        // Twice over, so that the writes of several records are interleaved.
        for &row in rows.iter().chain(rows) {
            let token = self.account.token(session.batch().get(row as usize));
            merged.debts.extend(self.write(session, row, &token));
            merged.debts.extend(token.debts);
            merged.path = std::cmp::max_by_key(merged.path, token.path, Vec::len);
        }
        if !rows.is_empty() {
            self.emit(session, rows, merged, 0);
            session.settle(rows).unwrap();
        }
    }

    fn emit(&mut self, session: &mut Session, parents: &[u32], mut token: Token, child: usize) {
        let is_wide = self.habits.work == Work::Split(40);
        let relationship =
            u32::from(!is_wide && token.path.len() < MAX_PATH && self.rng.u8(..5) == 0);
        let keeps_order = keeps_order(session, parents[0] as usize);
        token.place =
            token.place.filter(|_| keeps_order).map(|place| [place, vec![child as u64]].concat());
        token.path.push((session.node().name.to_string(), relationship));
        let outputs = Outputs {
            parents: parents.to_vec(),
            parent_ends: vec![parents.len() as u32],
            relationships: vec![relationship],
            contents: Column::from_iter([Some(&self.account.mint(token)[..])]),
        };
        session.emit(outputs).unwrap();
        if self.happens() {
            session.penalize(&[session.emitted() - 1], None).unwrap();
        }
    }

    fn write(&mut self, session: &mut Session, row: u32, token: &Token) -> Option<Debt> {
        if !session.node().stateful || self.rng.u8(..4) == 0 {
            return None;
        }
        let (debt, key) = (self.account.debt(), self.rng.u8(..4));
        let column = |bytes: &[u8]| Column::from_iter([Some(bytes)]);
        session.state_put(&[row], column(&[key]), column(&debt.to_le_bytes()), &[]).unwrap();
        self.writes.insert(debt, StateWrite { debt, keeps: BTreeSet::clone(&token.debts), key });
        Some(debt)
    }

    fn check_state(&mut self, session: &mut Session) {
        if !session.node().stateful {
            return;
        }
        let scope =
            Scope { node: session.node().name.clone(), lane: session.lane_name().text().clone() };
        let expected: Vec<_> = (0..4).map(|key| self.account.value(&scope, key)).collect();
        let keys = [[0], [1], [2], [3]];
        let values = session.state_get(&keys.iter().map(|key| Some(&key[..])).collect()).unwrap();
        assert_eq!(values.iter().map(|value| value.map(number)).collect::<Vec<_>>(), expected);
        let (mut scanned, mut after) = (Vec::new(), None::<Vec<u8>>);
        loop {
            let (keys, values) = session.state_scan(&[], after.as_deref(), 3).unwrap();
            let Some(last) = keys.iter().last() else { break };
            after = last.map(Vec::from);
            scanned.extend(values.iter().flatten().map(number));
        }
        assert_eq!(scanned, expected.into_iter().flatten().collect::<Vec<_>>());
    }
}

/// Whether this node promises to keep the row in order with others of its path and key.
pub fn keeps_order(session: &Session, row: usize) -> bool {
    let settings = &session.node().settings;
    settings.order == Order::Key
        && settings.batch.as_ref().is_none_or(|batch| batch.by.is_none())
        && *session.history(row).came_by != *headrace_core::FAILURE
}
