//! The reshaping itself. The native loop that the plugin is compared with compiles this file too.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// Smaller orders are dropped: a tenth of them.
pub const LEAST_AMOUNT: u64 = 10_000;

#[derive(Deserialize)]
pub struct Order<'a> {
    #[serde(borrow)]
    id: Cow<'a, str>,
    user: User,
    amount: u64,
}

#[derive(Deserialize)]
struct User {
    id: u64,
}

#[derive(Serialize)]
pub struct Summary<'a> {
    pub id: Cow<'a, str>,
    user: u64,
    amount: u64,
}

impl<'a> Order<'a> {
    pub fn reshape(self) -> Option<Summary<'a>> {
        let Self { id, user, amount } = self;
        (amount >= LEAST_AMOUNT).then_some(Summary { id, user: user.id, amount })
    }
}
