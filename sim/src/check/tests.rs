//! Stored counterexamples hold the names of steps, so no wording may change or go.

use std::collections::BTreeSet;

use super::findings::Findings;
use super::reduction::Reduction;
use super::space::Space;
use super::*;
use crate::dice::Keys;
use crate::format::schedule::is_step;
use crate::watchdog::Heartbeat;

/// The steps that are possible along some random walks, with every number as `N`.
fn wordings(file: &str, profile: &str) -> BTreeSet<String> {
    let path = format!("{}/../scenarios/{file}.toml", env!("CARGO_MANIFEST_DIR"));
    let scenario = Scenario::load(path).unwrap().with_profile(profile).unwrap();
    let mut bounds = Bounds { faults: 2, splits: 2, timeouts: 1, ..Bounds::default() };
    bounds.fault_kinds.extend(["stranger", "pause", "link-down", "firewall"].map(String::from));
    let mut found = BTreeSet::new();
    for seed in 0..60 {
        let (scenario, allowance) =
            menu::prepare(&scenario, &Bounds { faults: seed % 3, ..bounds.clone() }).unwrap();
        let heartbeat = &Heartbeat::default();
        let space = Space::new(&scenario, allowance, Reduction::default(), heartbeat);
        let (mut position, mut dice) = (space.start().position, Keys::new(seed.into()).flows);
        for _ in 0..150 {
            let steps = position.steps();
            let Some(last) = steps.len().checked_sub(1) else { break };
            for &step in &steps {
                assert!(is_step(&position.name(step)), "{}", position.name(step));
                let mut name: Vec<char> =
                    position.name(step).replace(char::is_numeric, "N").chars().collect();
                name.dedup_by(|a, b| *a == 'N' && *b == 'N');
                found.insert(name.into_iter().collect());
            }
            // Faults come last, and would all be spent before the job began.
            let most = if dice.up_to(9) == 0 { last } else { last.min(1) };
            position.take(steps[dice.up_to(most as u64) as usize]);
        }
    }
    found
}

#[test]
fn steps_keep_their_wording() {
    let jobs = [
        ("check/tcp", "robust"),
        ("check/tcp", "ompi-4"),
        ("check/cts", "robust"),
        ("check/psm", "robust"),
        ("mpich-v/crossed-dial", "mpich-v"),
        ("interfaces/docker0", "ompi-4"),
    ];
    let found: BTreeSet<_> =
        jobs.iter().flat_map(|(file, profile)| wordings(file, profile)).collect();
    let lost: Vec<_> =
        include_str!("step-names.txt").lines().filter(|&name| !found.contains(name)).collect();
    assert!(lost.is_empty(), "{lost:#?}");
}

/// A search tests this too, but on fewer runs, and then only goes on without the reduction.
#[test]
fn robust_keeps_its_peers_apart() {
    for (protocol, ranks, faults) in [("tcp", 3, 2), ("tcp", 4, 1), ("cts", 3, 1), ("stack", 3, 1)]
    {
        let text = format!(
            "protocol = {{ name = '{protocol}' }}\n[[hosts]]\nname = 'node'\ncount = {ranks}\n\
             interfaces = [{{ name = 'ib0', addrs = ['10.0.0.1/24'], rdma = 'infiniband' }}]"
        );
        let bounds = Bounds { faults, splits: 1, timeouts: 1, ..Bounds::default() };
        let (scenario, allowance) =
            menu::prepare(&Scenario::parse(&text).unwrap(), &bounds).unwrap();
        let heartbeat = &Heartbeat::default();
        let space = Space::new(&scenario, allowance, Reduction::default(), heartbeat);
        let mut findings = Findings::default();
        findings.outcomes.insert(Outcome::Connected);
        assert!(space.start().position.knows_extents());
        assert!(commutation::holds(&space, &findings, 40), "{protocol} at {ranks} ranks");
    }
}
