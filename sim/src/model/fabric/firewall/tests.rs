use wireup_protocol::host::Host;

use super::*;
use crate::model::fabric::{Packet, State};

fn rule(tests: impl Into<Vec<Test>>, action: Action) -> Rule {
    Rule { tests: tests.into(), action, text: "".into() }
}

fn port(port: u16) -> Test {
    Test::DestinationPort([port..=port].into())
}

fn input(drops: bool, rules: impl Into<Vec<Rule>>) -> Chain {
    let base = Base { hook: Hook::Input, priority: 0, ipv6: None, nat: false, drops };
    Chain { base: Some(base), ..called(rules) }
}

fn called(rules: impl Into<Vec<Rule>>) -> Chain {
    Chain { name: String::new(), base: None, rules: rules.into() }
}

/// The fate of a SYN to a port.
fn fate(chains: &[Chain], port: u16) -> &'static str {
    let packet =
        Packet::tcp(([10, 0, 0, 1], 40000).into(), ([10, 0, 0, 2], port).into(), State::New);
    let host = Host::new("node", Vec::new());
    let at = Passing { host: &host, packet: &packet, came_in: None, goes_out: None };
    match Firewall::new(chains.to_vec()).unwrap().judge(Hook::Input, false, &at) {
        Ok(Pass { doubt: None, .. }) => "passes",
        Ok(_) => "doubtful",
        Err(Stop { by: RuleId { rule: None, .. }, .. }) => "policy",
        Err(_) => "stopped",
    }
}

#[test]
fn a_jump_comes_back_and_a_goto_does_not() {
    let chains = [
        input(
            true,
            [
                rule([port(1)], Action::Goto(ChainId(1))),
                rule([], Action::Jump(ChainId(1))),
                rule([], Action::Accept),
            ],
        ),
        called([rule([port(2)], Action::Drop)]),
    ];
    assert_eq!([1, 2, 3].map(|port| fate(&chains, port)), ["policy", "stopped", "passes"]);
}

#[test]
fn a_packet_that_one_base_chain_accepts_still_meets_the_next() {
    let chains = [input(false, [rule([], Action::Accept)]), input(true, [])];
    assert_eq!(fate(&chains, 1), "policy");
}

#[test]
fn a_rule_that_is_not_understood_is_doubt_only_where_it_could_change_the_fate() {
    let unsure = |action| rule([Test::NotUnderstood, port(1)], action);
    for (drops, rule, expected) in [
        (false, unsure(Action::Drop), ["doubtful", "passes"]),
        (false, unsure(Action::Accept), ["passes", "passes"]),
        (true, unsure(Action::Accept), ["doubtful", "policy"]),
        (true, unsure(Action::Drop), ["stopped", "policy"]),
        (false, rule([port(1)], Action::NotUnderstood), ["doubtful", "passes"]),
    ] {
        let chains = [input(drops, [rule])];
        assert_eq!([1, 2].map(|port| fate(&chains, port)), expected, "{chains:?}");
    }
}

#[test]
fn jumps_that_loop_are_refused_and_jumps_that_fan_out_cost_little() {
    assert!(Firewall::new(vec![called([rule([], Action::Jump(ChainId(0)))])]).is_err());
    let fan = |to| vec![rule([], Action::Jump(ChainId(to))); 50];
    let mut chains = vec![input(true, fan(1))];
    chains.extend((2..=16).map(|to| called(fan(to))));
    chains.push(called([]));
    assert_eq!(fate(&chains, 1), "policy");
}
