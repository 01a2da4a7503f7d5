//! A scenario file: it is refused, or it runs and can be written and read again.
#![no_main]

mod common;
mod text;

use wireup_sim::{JobFile, Scenario};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    // A capture's name could be any path on this machine.
    if !common::is_small(&text) || text.contains("ip_") {
        return;
    }
    match Scenario::load(common::files(&["job.toml"], input).join("job.toml")) {
        Err(error) => drop(error.to_string()),
        Ok(scenario) => {
            let written = scenario.to_toml();
            assert_eq!(Scenario::parse(&written).unwrap().to_toml(), written);
            JobFile::parse(&written).unwrap().simulated_only();
            if common::is_small(&written) {
                scenario.run(scenario.seed());
            }
        }
    }
});
