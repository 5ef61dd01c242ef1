//! Valid calls against the model, on a system that may fail.
#![no_main]

libfuzzer_sys::fuzz_target!(init: slimguard_fuzz::start(false), |input: &[u8]| {
    slimguard_fuzz::run_script(input)
});
