//! Each program of `calls/` prints the same on Linux and hosted.

use std::collections::BTreeSet;
use std::process::Command;

use crate::{bench, output};

const PROGRAMS: [&str; 12] = [
    "clocks",
    "timers",
    "threads",
    "polling",
    "tcp",
    "ipv6",
    "udp",
    "local",
    "files",
    "processes",
    "signals",
    "machine",
];

/// The calls that the supervisor answers, as its own list of them has it.
fn answered() -> BTreeSet<&'static str> {
    let source = include_str!("../../src/linux/calls/mod.rs");
    let (_, arms) = source.split_once("use Sysno::*;\n    match number {").unwrap();
    let (arms, _) = arms.split_once("// C libraries and runtimes").unwrap();
    let patterns = arms.lines().filter_map(|line| line.strip_prefix("        "));
    let patterns = patterns.filter(|line| !line.starts_with([' ', '/', '}']));
    let names = patterns.flat_map(|line| line.split(" =>").next().unwrap().split('|'));
    names.filter_map(|name| name.split_whitespace().next()).collect()
}

#[test]
fn every_call_that_is_answered_gives_what_linux_gives() {
    let mut untested = answered();
    assert!(untested.len() > 100, "{untested:?}");
    for name in PROGRAMS {
        let bench = bench!(&*format!("calls/{name}"));
        let native = Command::new(bench.path(name)).current_dir(bench.path("")).output().unwrap();
        assert!(native.status.success(), "{name}: {native:?}");
        let native = String::from_utf8(native.stdout).unwrap();
        let scenario = bench.scenario(&[&format!("./{name}")], "");
        let mut trace = Vec::new();
        let first = scenario.run_traced(0, &mut trace).unwrap();
        let trace = String::from_utf8(trace).unwrap();
        untested.retain(|call| !trace.contains(&format!("\"event\":\"{call}\"")));
        assert_eq!(first, scenario.run(0), "{name} does not repeat");
        // A machine with IPv6 turned off has nothing to compare with.
        if name == "ipv6" && std::net::TcpListener::bind("[::1]:0").is_err() {
            continue;
        }
        for result in [first].into_iter().chain((1..4).map(|seed| scenario.run(seed))) {
            assert!(result.passed, "{name}, seed {}: {}", result.seed, result.outline());
            let hosted = output(&result);
            for (line, expected) in hosted.lines().zip(native.lines()) {
                assert_eq!(line, expected, "{name}, seed {}", result.seed);
            }
            assert_eq!(hosted.lines().count(), native.lines().count(), "{name}");
        }
    }
    // The end of a process is traced in its place.
    assert_eq!(untested, ["exit_group"].into());
}
