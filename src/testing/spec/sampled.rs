//! Random scripts against the model. `SLIMGUARD_SPEC_CASES` and `SLIMGUARD_SPEC_SEED` widen a run.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};

use super::isolate::setting;
use super::script::STEP_BYTES;
use crate::testing::support::alone;

fn sample(with_misuse: bool, with_failures: bool) {
    let mut runner = TestRunner::new(Config {
        cases: setting("SLIMGUARD_SPEC_CASES", 40) as u32,
        rng_seed: RngSeed::Fixed(
            4 * setting("SLIMGUARD_SPEC_SEED", 0) as u64
                + 2 * u64::from(with_misuse)
                + u64::from(with_failures),
        ),
        failure_persistence: None,
        max_shrink_iters: 400,
        ..Config::default()
    });
    let word = || any::<[u8; STEP_BYTES]>().no_shrink();
    let outcome =
        runner.run(&(word(), prop::collection::vec(word(), 0..100)), |(mut head, steps)| {
            head[0] = head[0] & !1 | u8::from(with_failures);
            let input = [&head, steps.as_flattened()].concat();
            super::run(&input, with_misuse, None, || {}).map_err(TestCaseError::fail)
        });
    if let Err(TestError::Fail(reason, _) | TestError::Abort(reason)) = outcome {
        panic!("{reason}");
    }
}

#[test]
fn valid_calls() {
    alone(|| sample(false, false));
}

#[test]
fn valid_calls_on_a_failing_system() {
    alone(|| sample(false, true));
}

#[test]
fn misuse() {
    alone(|| sample(true, false));
}

#[test]
fn misuse_on_a_failing_system() {
    alone(|| sample(true, true));
}
