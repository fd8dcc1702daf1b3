//! The model's own account of what is unfinished.
//!
//! Each source record and each state write is a *debt*. Every flowfile's content is a token that
//! names the debts which it keeps open, and a state write keeps open those of its record.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use headrace_core::{Content, Record, Scope};

pub type Debt = usize;

#[derive(Clone, Debug, Default)]
pub struct Token {
    pub debts: BTreeSet<Debt>,
    /// The nodes and relationships that it has come by.
    pub path: Vec<(String, u32)>,
    /// Its place among the records on that path, if nothing on the way may reorder them.
    pub place: Option<Vec<u64>>,
    pub is_poison: bool,
}

pub struct StateWrite {
    pub debt: Debt,
    /// Those of the record that made it.
    pub keeps: BTreeSet<Debt>,
    pub key: u8,
}

#[derive(Default)]
pub struct Account {
    tokens: Vec<Token>,
    open: Vec<i64>,
    /// Committed and not yet in a checkpoint, in the order written.
    pub unstored: BTreeMap<Scope, VecDeque<StateWrite>>,
    /// The value of a key is the debt of the write that set it.
    pub stored: BTreeMap<(Scope, u8), Debt>,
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
            Content::Bytes(bytes) => self.tokens[number(bytes)].clone(),
            Content::Tick { .. } => Token::default(),
            other => panic!("no guest made {other:?}"),
        }
    }

    pub fn add(&mut self, debts: &BTreeSet<Debt>, holders: i64) {
        for &debt in debts {
            self.open[debt] += holders;
            assert!(self.open[debt] >= 0, "a record finished twice");
        }
    }

    pub fn is_paid(&self, debt: Debt) -> bool {
        self.open[debt] == 0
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
