//! Lines of `KEY VALUE`, as durations, shards and MCA parameters.
#![no_main]

mod text;

use wireup_protocol::ompi::mca::Mca;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut mca = Mca::default();
    for line in text.lines() {
        let (key, value) = line.split_once(' ').unwrap_or(("", line));
        let _ = wireup_sim::parse_duration(value);
        let _ = value.parse::<wireup_sim::sweep::Shard>();
        let _ = mca.set(key, value);
    }
});
