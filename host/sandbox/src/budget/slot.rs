//! Where an instance lies between its calls, so that the budget can end it there.
//!
//! Each instance has a slot of its own, so a trigger takes no lock that other threads want.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Waker;

use parking_lot::{Condvar, Mutex};

use super::GuestBudget;
use crate::instance::Instance;

pub(crate) struct Slot {
    /// Empty during a call.
    idle: Mutex<Option<Box<Instance>>>,
    /// The budget wants the instance's memory back, so the instance ends as soon as it can.
    is_displaced: AtomicBool,
    /// The instance may have records in its memory that are nowhere else.
    may_hold_records: AtomicBool,
    /// The instance's thread sleeps on this, with the ledger's lock, while it waits for room.
    pub(super) room_changed: Condvar,
    /// Wakes that thread while the guest sleeps or waits for a server.
    call: Waker,
}

impl Slot {
    pub(super) fn new(call: Waker) -> Self {
        Self {
            idle: Mutex::new(None),
            is_displaced: AtomicBool::new(false),
            may_hold_records: AtomicBool::new(false),
            room_changed: Condvar::new(),
            call,
        }
    }

    pub fn is_displaced(&self) -> bool {
        self.is_displaced.load(Ordering::Acquire)
    }

    pub fn set_may_hold_records(&self, may: bool) {
        self.may_hold_records.store(may, Ordering::Relaxed);
    }

    pub(super) fn may_hold_records(&self) -> bool {
        self.may_hold_records.load(Ordering::Relaxed)
    }

    pub(super) fn is_idle(&self) -> bool {
        self.idle.lock().is_some()
    }

    /// Ends an idle instance by returning it, to be dropped outside the ledger's lock.
    pub(super) fn displace_if_idle(&self) -> Option<Box<Instance>> {
        let instance = self.idle.lock().take()?;
        self.is_displaced.store(true, Ordering::Release);
        Some(instance)
    }

    /// Tells the instance's own thread to end it. If it has just become idle, it is returned.
    pub(super) fn displace(&self) -> Option<Box<Instance>> {
        self.is_displaced.store(true, Ordering::Release);
        self.room_changed.notify_one();
        self.call.wake_by_ref();
        self.idle.lock().take()
    }
}

/// The owner's hold on an instance that the budget may end while it is idle.
pub(crate) struct Parking {
    slot: Arc<Slot>,
    budget: GuestBudget,
}

impl Parking {
    pub fn new(instance: Box<Instance>) -> Self {
        let account = instance.account();
        let parking = Self { slot: account.slot.clone(), budget: account.budget().clone() };
        parking.put_back(instance);
        parking
    }

    /// `None` if the budget has ended it.
    pub fn take(&self) -> Option<Box<Instance>> {
        self.slot.idle.lock().take()
    }

    pub fn put_back(&self, instance: Box<Instance>) {
        *self.slot.idle.lock() = Some(instance);
        if self.slot.is_displaced() {
            drop(self.take());
        }
        // A busy node uses its instance again too soon for a waiting thread to find it idle.
        self.budget.reclaim_if_short();
    }

    /// The bytes of its memories and tables.
    pub fn memory(&self) -> usize {
        self.slot.idle.lock().as_deref().map_or(0, Instance::memory)
    }
}

impl Drop for Parking {
    /// The ledger keeps the slot for as long as the instance exists, so nothing else would end it.
    fn drop(&mut self) {
        drop(self.take());
    }
}
