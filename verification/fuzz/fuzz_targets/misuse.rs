//! Calls with misuse: what is certain to be caught must be, and the heap must stay sound.
#![no_main]

libfuzzer_sys::fuzz_target!(init: slimguard_fuzz::start(true), |input: &[u8]| {
    slimguard_fuzz::run_script(input)
});
