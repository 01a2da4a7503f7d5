//! A listing of nftables or iptables. What is read of it must survive being saved in a scenario.
#![no_main]

mod common;
mod text;

use wireup_sim::Scenario;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let path = common::files(&["rules"], input).join("rules");
    let builder = common::two_hosts("tcp").set("hosts.0.ruleset", &*path.to_string_lossy());
    if let Ok(scenario) = builder.build() {
        let saved = scenario.to_toml();
        assert_eq!(Scenario::parse(&saved).unwrap().to_toml(), saved);
        scenario.run(0);
    }
});
