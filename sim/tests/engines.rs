//! The two engines on generated scenarios, and the turmoil engine's limit.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use wireup_protocol::builtin::Profile;
use wireup_protocol::job::{Outcome, RunResult};
use wireup_sim::{Engine, Scenario};

const INTERFACES: &[&str] = &[
    "{ name = 'eth1', addrs = ['10.2.0.1/24', 'fd00::1/64'] }",
    "{ name = 'eth2', addrs = ['10.3.0.1/24'], mtu = 9000 }",
    "{ name = 'docker0', addrs = ['172.17.0.1/16'], same_on_all_hosts = true }",
];

const FAULTS: &[&str] = &[
    "{ kind = 'firewall', optional = true, on = 'node1/eth0' }",
    "{ kind = 'firewall', optional = true, on = 'node0/eth0', action = 'reject', until = '2s' }",
    "{ kind = 'link-down', on = 'node1/eth0', until = '3s' }",
    "{ kind = 'partition', between = [['node0'], ['node1']], one_way = true }",
    "{ kind = 'loss', rate = 0.05 }",
    "{ kind = 'duplicate', optional = true, rate = 0.5 }",
    "{ kind = 'reorder', rate = 0.5 }",
    "{ kind = 'delay', by = '3ms' }",
    "{ kind = 'nat', optional = true, on = 'node0/eth0', source = '10.1.0.200' }",
    "{ kind = 'late-start', rank = 1, by = '5ms' }",
    "{ kind = 'pause', rank = 0, until = '2s' }",
    "{ kind = 'reset', optional = true, ranks = [0, 1], after = { event = 'deliver' } }",
    "{ kind = 'crash', rank = 1, restart_after = '1s', after = { event = 'link' } }",
    "{ kind = 'stranger', rank = 0, sends = 'junk' }",
];

prop_compose! {
    fn scenarios()(
        profile in select(Profile::all()),
        (hosts, ranks) in select(&[(2, 1), (3, 1), (2, 2)][..]),
        interfaces in subsequence(INTERFACES, 0..=2),
        faults in subsequence(FAULTS, 0..=2),
        pattern in select(&["all-to-all", "ring", "incast"][..]),
        order in select(&["at-once", "in-turn"][..]),
        messages in select(&["", "'8B'", "'0B', '2KiB'", "'150KiB'"][..]),
        mtu in select(&[1500, 9000][..]),
    ) -> String {
        format!(
            "time_limit = '3min'\nfaults = [{}]\nprotocol = {{ name = '{}', profile = '{}' }}\n\
             workload = {{ pattern = '{pattern}', order = '{order}', messages = [{messages}] }}\n\
             network = {{ mtu = {mtu} }}\n[[hosts]]\nname = 'node'\ncount = {hosts}\nranks = {ranks}\n\
             interfaces = [{{ name = 'eth0', addrs = ['10.1.0.1/24'], rdma = 'roce' }}, {}]",
            faults.join(", "), profile.protocol, profile.name, interfaces.join(", "),
        )
    }
}

/// A job that fails stops wherever it happens to be, so only one that connects is held to its links.
fn ends(scenario: &Scenario, engine: Engine, seeds: u64) -> BTreeSet<String> {
    let scenario = scenario.clone().with_engine(engine);
    let end = |result: RunResult| match result.outcome {
        Outcome::Connected => result.outline(),
        outcome => outcome.to_string(),
    };
    (0..seeds).map(|seed| end(scenario.run(seed))).collect()
}

/// The seed may matter, and the engines draw differently. Some end must still be shared.
fn assert_they_agree(text: &str) {
    let both = |text: &str, seeds| {
        let scenario = Scenario::parse(text).unwrap();
        [Engine::Fast, Engine::Turmoil].map(|engine| ends(&scenario, engine, seeds))
    };
    let [fast, turmoil] = both(text, 2);
    if fast == turmoil {
        return;
    }
    let [mut fast, mut turmoil] = both(text, 40);
    // A finished job lasts while packets are under way, and turmoil's ACKs are some. Only there may
    // it then last until `robust` opens its next spare rail, so give both the time for that.
    let connects = |ends: &BTreeSet<String>| ends.iter().any(|end| end.starts_with("connected"));
    if fast.is_disjoint(&turmoil)
        && text.contains("'robust'")
        && connects(&fast)
        && connects(&turmoil)
    {
        let longer = format!("messages = [{}", "'8B', ".repeat(100));
        [fast, turmoil] = both(&text.replace("messages = [", &longer), 20);
    }
    assert!(!fast.is_disjoint(&turmoil), "{text}\n{fast:#?}\n{turmoil:#?}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn they_agree_wherever_the_seed_does_not_matter(text in scenarios()) {
        assert_they_agree(&text);
    }
}

#[test]
fn they_agree_on_a_job_that_ends_while_spare_rails_are_being_opened() {
    assert_they_agree(&format!(
        "faults = [{{ kind = 'delay', by = '3ms' }}, {{ kind = 'pause', rank = 0, until = '2s' }}]\n\
         protocol = {{ name = 'tcp', profile = 'robust' }}\nworkload = {{ messages = [] }}\n\
         [[hosts]]\nname = 'node'\ncount = 2\nranks = 2\n\
         interfaces = [{{ name = 'eth0', addrs = ['10.1.0.1/24'] }}, {}]",
        INTERFACES[..2].join(", "),
    ));
}

#[test]
fn a_large_job_moves_to_fast_unless_turmoil_is_named() {
    let job = |ranks| {
        Scenario::builder("tcp").hosts("node", ranks, &[("eth0", "10.0.0.1/8")]).build().unwrap()
    };
    assert!(!job(316).has_outgrown_turmoil());
    assert!(job(317).has_outgrown_turmoil() && job(317).must_fit_engine().is_ok());
    let named = Scenario::parse(&job(317).with_engine(Engine::Turmoil).to_toml()).unwrap();
    assert!(named.must_fit_engine().unwrap_err().to_string().contains("--engine fast"));
    let refused = named.run(0);
    assert_eq!((refused.passed, &*refused.violations[0].name), (false, "too-large"));
}

#[test]
fn many_strangers_move_a_small_job_to_fast() {
    let text = "protocol.name = 'tcp'\nfaults = [{ kind = 'stranger', rank = 0, count = 2000, sends = 'close' }]\n\
        [[hosts]]\nname = 'n'\ncount = 2\ninterfaces = [{ name = 'eth0', addrs = ['10.0.0.1/8'] }]";
    let result = Scenario::parse(text).unwrap().run(0);
    assert_eq!((result.passed, &*result.engine), (true, "fast"));
}
