//! A seeded model test: random graphs, random outcomes and random interleavings, in virtual time.
//!
//! The model keeps its own account of what is unfinished, and shares no bookkeeping with the flow.
//! `MODEL_SEEDS=100000` runs more seeds, and `MODEL_SEED=17` one alone.

mod account;
mod bugs;
mod guest;
mod seeds;
mod shapes;
mod source;
mod world;

use bugs::Bug;
use seeds::seeds;
use shapes::Shape;
use world::World;

fn passes(seed: u64, shape: fn(&mut fastrand::Rng) -> Shape, bug: Option<Bug>) -> bool {
    let outcome = std::panic::catch_unwind(|| {
        let mut rng = fastrand::Rng::with_seed(seed);
        World::new(Shape { bug, ..shape(&mut rng) }, rng).run();
    });
    outcome.is_ok()
}

fn run(default_seeds: u64, shape: fn(&mut fastrand::Rng) -> Shape) {
    for seed in seeds(default_seeds) {
        assert!(passes(seed, shape, None), "run it again with MODEL_SEED={seed}");
    }
}

#[test]
fn random_graphs_lose_nothing_keep_order_and_drain() {
    run(2000, shapes::random);
}

#[test]
fn a_batch_larger_than_its_queue_drains() {
    run(300, shapes::batch_larger_than_its_queue);
}

#[test]
fn a_wide_split_before_a_held_key_drains_in_bounded_memory() {
    run(30, shapes::wide_split_before_a_held_key);
}

#[test]
fn a_chain_of_stateful_nodes_counts_each_record_once() {
    run(300, shapes::stateful_chain);
}

#[test]
fn records_that_overtake_each_other_are_counted_once() {
    run(300, shapes::counts_behind_a_fan_out);
}

/// These are the shapes and the seeds that the test above passes.
#[test]
fn each_planted_bug_is_caught() {
    for bug in Bug::ALL {
        let is_caught =
            (0..300).any(|seed| !passes(seed, shapes::counts_behind_a_fan_out, Some(bug)));
        assert!(is_caught, "{bug:?} went unnoticed");
    }
}
