//! What ranks that hold the key say to the coordinator.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| wireup_real::fuzzing::coordinate(input));
