//! The kinds of fault, and the order in which a seed deals them.

use fastrand::Rng;

/// The number of hosts at the start. There is never more than one more, or one fewer.
pub const HOSTS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Host(HostFault),
    SwapPlugin,
    /// `kill -9` of the broker that has this role. It may have the others too.
    KillBroker(Role),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostFault {
    /// `kill -9`. The host starts again at once.
    Kill,
    /// The same, but it comes back without its data directory.
    KillWithDisk,
    /// SIGSTOP, past its session timeout. It wakes while the others are at work.
    Freeze,
    Add,
    /// SIGTERM.
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    GroupCoordinator,
    TransactionCoordinator,
    Controller,
    ChangelogLeader,
}

const ROLES: [Role; 4] =
    [Role::GroupCoordinator, Role::TransactionCoordinator, Role::Controller, Role::ChangelogLeader];

/// How often each fault comes between two broker faults. Those that leave the group waiting for a
/// timeout are the rarer ones.
const ROUND: [(Fault, usize); 6] = [
    (Fault::Host(HostFault::Kill), 5),
    (Fault::Host(HostFault::KillWithDisk), 3),
    (Fault::Host(HostFault::Freeze), 2),
    (Fault::Host(HostFault::Add), 5),
    (Fault::Host(HostFault::Remove), 5),
    (Fault::SwapPlugin, 4),
];

pub const KINDS: usize = ROLES.len() + ROUND.len();

/// A schedule begins with one fault of each kind. Rounds follow, each of which kills one broker and
/// deals the other faults while that broker recovers.
pub fn draw(count: usize, random: &mut Rng) -> Vec<Fault> {
    let mut faults = Vec::from(ROLES.map(Fault::KillBroker));
    faults.extend(ROUND.map(|(fault, _)| fault));
    random.shuffle(&mut faults);
    for role in ROLES.into_iter().cycle() {
        if faults.len() >= count {
            break;
        }
        let mut round: Vec<_> = ROUND.iter().flat_map(|&(it, times)| vec![it; times]).collect();
        random.shuffle(&mut round);
        faults.push(Fault::KillBroker(role));
        faults.extend(round);
    }
    faults.truncate(count);
    bound_hosts(&mut faults);
    faults
}

/// Turns an addition that would make too many hosts into a removal, and the other way round.
fn bound_hosts(faults: &mut [Fault]) {
    let mut hosts = HOSTS;
    for fault in faults {
        let Fault::Host(change @ (HostFault::Add | HostFault::Remove)) = fault else { continue };
        let adds = hosts < HOSTS || (hosts == HOSTS && *change == HostFault::Add);
        (*change, hosts) =
            if adds { (HostFault::Add, hosts + 1) } else { (HostFault::Remove, hosts - 1) };
    }
}

#[test]
fn the_shortest_run_has_each_kind_of_fault() {
    for seed in 0..100 {
        let kinds = std::collections::BTreeSet::from_iter(draw(KINDS, &mut Rng::with_seed(seed)));
        assert_eq!(kinds.len(), KINDS);
    }
}
