//! A seeded model test of `partition-by` and `event-time`, in virtual time.
//!
//! Records are split, penalized and overtaken on their way to a window, whose outputs feed a second
//! window. Whatever is aborted, revoked or lost in a crash, the windows and the late records must be
//! those that `input.rs` works out from the input alone. `MODEL_SEEDS=100000` runs more seeds, and
//! `MODEL_SEED=17` one alone.

mod flows;
mod guests;
mod input;
mod logs;
#[path = "../model/seeds.rs"]
mod seeds;
mod world;

use headrace_core::Transport;
use logs::Bug;
use seeds::seeds;
use world::World;

fn passes(seed: u64, transport: Transport, bug: Option<Bug>) -> bool {
    std::panic::catch_unwind(|| World::new(fastrand::Rng::with_seed(seed), transport, bug).run())
        .is_ok()
}

fn run(transport: Transport) {
    for seed in seeds(200) {
        assert!(passes(seed, transport, None), "run it again with MODEL_SEED={seed}");
    }
}

#[test]
fn one_lane_gives_the_windows_of_its_input() {
    run(Transport::SameLane);
}

#[test]
fn lanes_that_cross_on_the_host_give_the_windows_of_their_input() {
    run(Transport::Local);
}

#[test]
fn lanes_that_cross_in_transactions_give_the_windows_of_their_input() {
    run(Transport::Source);
}

/// These are the seeds that the test above passes.
#[test]
fn each_planted_bug_is_caught() {
    for bug in Bug::ALL {
        let is_caught = (0..200).any(|seed| !passes(seed, Transport::Source, Some(bug)));
        assert!(is_caught, "{bug:?} went unnoticed");
    }
}
