//! Shard files, which form feeds divide.
#![no_main]

mod text;

use wireup_sim::sweep::Progress;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let read = |text| Some((String::new(), Progress::from_json(text).ok()?));
    let shards: Vec<_> = text.split('\x0c').filter_map(read).collect();
    for progress in shards.iter().map(|shard| &shard.1).chain(&Progress::merge(&shards)) {
        assert_eq!(Progress::from_json(&progress.to_json()).err(), None);
        serde_json::to_string(&progress.result()).unwrap();
    }
});
