//! The model's own account of what is unfinished.
//!
//! Each source record and each state write is a *debt*. Every flowfile's content is a token that
//! names the debts which it keeps open, and a state write keeps open those of its record.
//!
//! State counts each record once if, whenever something is committed, each committed debt is paid
//! and all that a committed write or output came from is committed too.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use headrace_core::{Content, Record, Scope, Writes};

pub type Debt = usize;
pub type Debts = BTreeSet<Debt>;

#[derive(Clone, Debug, Default)]
pub struct Token {
    pub debts: Debts,
    /// The nodes and relationships that it has come by.
    pub path: Vec<(String, u32)>,
    /// Its place among the records on that path, if nothing on the way may reorder them.
    pub place: Option<Vec<u64>>,
    pub is_poison: bool,
    /// Its record was committed before the lane opened, so no node may see it.
    pub is_committed: bool,
}

pub struct StateWrite {
    pub debt: Debt,
    /// Those of the record that made it.
    pub keeps: Debts,
    pub key: u8,
}

#[derive(Default)]
pub struct Account {
    tokens: Vec<Token>,
    open: Vec<i64>,
    /// The writes that sessions have made and that would not survive a crash, in order.
    pub unstored: BTreeMap<Scope, VecDeque<StateWrite>>,
    /// The value of a key is the debt of the write that set it.
    stored: BTreeMap<(Scope, u8), Debt>,
    /// The debts of each input that a stateful node has taken, in order, until they are committed.
    pub taken: BTreeMap<Scope, VecDeque<Debts>>,
    committed: Debts,
    /// The debts that the commit under way has, and those that its writes and outputs came from.
    committing: Debts,
    relied_on: Debts,
}

impl Account {
    pub fn debt(&mut self) -> Debt {
        self.open.push(0);
        self.open.len() - 1
    }

    pub fn mint(&mut self, token: Token) -> [u8; 8] {
        self.tokens.push(token);
        (self.tokens.len() - 1).to_le_bytes()
    }

    /// A tick has a token with no debts.
    pub fn token(&self, record: Record<'_>) -> Token {
        match record.content() {
            Content::Bytes(bytes) => {
                let token = &self.tokens[number(bytes)];
                assert!(!token.is_committed, "a committed record was read again");
                token.clone()
            }
            Content::Tick { .. } => Token::default(),
            other => panic!("no guest made {other:?}"),
        }
    }

    pub fn add(&mut self, debts: &Debts, holders: i64) {
        for &debt in debts {
            self.open[debt] += holders;
            assert!(self.open[debt] >= 0, "a record finished twice");
        }
    }

    pub fn commit_record(&mut self, debt: Debt) {
        self.committing.insert(debt);
    }

    pub fn commit_output(&mut self, debts: &Debts) {
        self.add(debts, -1);
        self.relied_on.extend(debts);
    }

    pub fn commit_writes(&mut self, Writes { scope, writes }: &Writes) {
        for write in writes {
            let oldest = self.unstored.get_mut(scope).unwrap().pop_front().unwrap();
            assert_eq!(oldest.debt, number(write.value.as_ref().unwrap()), "stored out of order");
            self.stored.insert((scope.clone(), oldest.key), oldest.debt);
            self.committing.insert(oldest.debt);
            self.commit_output(&oldest.keeps);
        }
    }

    /// Ends a commit, and checks what a restart from it would find.
    pub fn check_exactness(&mut self) {
        let is_paid = |&debt: &Debt| self.open[debt] == 0;
        assert!(self.committing.iter().all(is_paid), "committed before all of it had finished");
        self.committed.append(&mut self.committing);
        assert!(
            std::mem::take(&mut self.relied_on).is_subset(&self.committed),
            "a write or an output was committed without its record, which would count twice"
        );
        for taken in self.taken.values_mut() {
            while taken.pop_front_if(|debts| debts.is_subset(&self.committed)).is_some() {}
            assert!(
                taken.iter().all(|debts| debts.is_disjoint(&self.committed)),
                "a record was committed without one that a stateful node took before it"
            );
        }
    }

    /// A partition begins again from what is committed.
    pub fn restart(&mut self, partition: &str) {
        self.unstored.retain(|scope, _| *scope.lane != *partition);
        self.taken.retain(|scope, _| *scope.lane != *partition);
    }

    /// What a session must read.
    pub fn value(&self, scope: &Scope, key: u8) -> Option<Debt> {
        let unstored =
            self.unstored.get(scope).into_iter().flatten().rfind(|write| write.key == key);
        unstored.map(|write| write.debt).or(self.stored.get(&(scope.clone(), key)).copied())
    }
}

pub fn number(bytes: &[u8]) -> usize {
    usize::from_le_bytes(bytes.try_into().unwrap())
}
