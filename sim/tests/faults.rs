//! A run passes only if its faults struck, and is not blamed on those that have ended.

mod fixture;

use std::net::SocketAddr;
use std::time::Duration;

use fixture::script::{ip, play};
use wireup_protocol::job::{CauseKind, Outcome, RunResult};
use wireup_protocol::{Boot, Input, Link, NetError, Node, Out, Port, Rank, Transport};
use wireup_sim::check::Bounds;
use wireup_sim::{Engine, Scenario, ScenarioBuilder};

fn two_hosts(protocol: &str, fault: &str) -> ScenarioBuilder {
    let interfaces = [("eth0", "10.0.0.1/24"), ("eth1", "10.1.0.1/24")];
    let builder = Scenario::builder(protocol).hosts("node", 2, &interfaces).fault(fault);
    builder.set("protocol.mca.btl_tcp_if_include", "eth0")
}

fn struck_at(result: &RunResult) -> Vec<Option<u64>> {
    result.faults.iter().map(|fault| fault.struck_at_ns.map(|ns| ns / 1000)).collect()
}

#[test]
fn a_fault_that_never_strikes_fails_the_run_and_the_sweep_unless_it_is_optional() {
    for keys in [
        r#"kind = "crash", rank = 1, at = "1s""#,
        r#"kind = "crash", rank = 1, after = { event = "accept", nth = 50 }"#,
        r#"kind = "reset", ranks = [0, 1]"#,
        r#"kind = "link-down", on = "*/eth1""#,
        r#"kind = "firewall", on = "*/eth1""#,
        r#"kind = "nat", on = "*/eth1", source = "192.0.2.1""#,
        r#"kind = "delay", on = "*/eth1", by = "1ms""#,
        r#"kind = "loss", rate = 0"#,
        r#"kind = "duplicate", rate = 1, on = "*/eth1""#,
        r#"kind = "reorder", rate = 1, on = "*/eth1""#,
        r#"kind = "partition", between = [["node0"], ["node1"]], at = "1s""#,
        r#"kind = "pause", rank = 1, at = "1us", until = "2us""#,
        r#"kind = "stranger", rank = 1, at = "1s""#,
    ] {
        let scenario = two_hosts("tcp", &format!("{{ {keys} }}")).build().unwrap();
        let result = scenario.run(0);
        let name = format!("fault 1 ({}) never struck", result.faults[0].kind);
        assert_eq!((result.outcome, result.passed), (Outcome::Connected, false), "{keys}");
        assert!(result.unmet[0].starts_with(&name), "{:?}", result.unmet);
        let sweep = scenario.sweep(0..5);
        assert!(!sweep.passed && sweep.scenarios[0].untested[0].starts_with(&name), "{sweep}");
        let optional = two_hosts("tcp", &format!("{{ {keys}, optional = true }}")).build().unwrap();
        assert!(optional.run(0).passed && optional.sweep(0..5).passed, "{keys}");
    }
}

#[test]
fn each_kind_counts_as_struck_when_it_meets_the_job() {
    for keys in [
        r#"kind = "crash", rank = 1, at = "10us", restart_after = "1ms""#,
        r#"kind = "reset", ranks = [0, 1], after = { event = "accept" }"#,
        r#"kind = "link-down", on = "node1/eth0", until = "1s""#,
        r#"kind = "firewall", on = "*/eth0", until = "1s""#,
        r#"kind = "nat", on = "*/eth0", source = "192.0.2.1""#,
        r#"kind = "delay", by = "1ms""#,
        r#"kind = "loss", rate = 1, until = "1s""#,
        r#"kind = "duplicate", rate = 1"#,
        r#"kind = "reorder", rate = 1"#,
        r#"kind = "partition", between = [["node0"], ["node1"]], until = "1s""#,
        r#"kind = "pause", rank = 1, until = "1ms""#,
        r#"kind = "late-start", rank = 1, by = "1ms""#,
        r#"kind = "stranger", rank = 1"#,
    ] {
        for engine in [Engine::Turmoil, Engine::Fast] {
            let scenario = two_hosts("tcp", &format!("{{ {keys} }}")).build().unwrap();
            let result = scenario.with_engine(engine).run(0);
            assert!(result.passed && result.faults[0].has_struck(), "{keys}: {:?}", result.unmet);
        }
    }
}

#[test]
fn a_sweep_asks_only_that_a_fault_strikes_on_some_seed() {
    let scenario = two_hosts("tcp", r#"{ kind = "loss", rate = 0.03 }"#).build().unwrap();
    let passing = (0..40).filter(|&seed| scenario.run(seed).passed).count() as u64;
    let sweep = scenario.sweep(0..40);
    assert!((1..40).contains(&passing) && sweep.passed, "{passing}, {sweep}");
    assert_eq!(sweep.runs_with_fault, passing);
}

#[test]
fn check_fails_if_a_fault_strikes_in_no_order() {
    let check = |on: &str| {
        let fault = format!(r#"{{ kind = "firewall", on = "{on}" }}"#);
        two_hosts("tcp", &fault).build().unwrap().check(&Bounds::default()).unwrap()
    };
    assert!(check("node0/eth0").passed);
    assert!(check("*/eth1").unmet[0].starts_with("fault 1 (firewall) never struck"));
}

#[test]
fn a_fault_that_cannot_act_on_the_protocol_is_refused() {
    for (protocol, fault) in [
        ("psm", r#"{ kind = "firewall", on = "*/eth0" }"#),
        ("psm", r#"{ kind = "reset", ranks = [0] }"#),
        ("cts", r#"{ kind = "nat", on = "*/eth0", source = "192.0.2.1" }"#),
        ("cts", r#"{ kind = "duplicate", rate = 1 }"#),
    ] {
        let error = two_hosts(protocol, fault).build().unwrap_err().to_string();
        assert!(error.contains(&format!("fault cannot act on {protocol}")), "{error}");
    }
    let hosts = Scenario::builder("psm").hosts("node", 2, &[("eth0", "10.0.0.1/24")]);
    let error = hosts.set("chaos.faults", vec!["firewall"]).build().unwrap_err().to_string();
    assert!(error.contains("none of these faults can act"), "{error}");
}

#[test]
fn chaos_aims_at_the_time_in_which_the_job_runs() {
    let hosts = Scenario::builder("tcp").hosts("node", 3, &[("eth0", "10.0.0.1/24")]);
    let scenario = hosts.set("chaos.faults", vec!["firewall", "link-down"]).build().unwrap();
    let sweep = scenario.with_engine(Engine::Fast).sweep(0..200);
    assert!(sweep.passed && sweep.runs_with_fault >= 180, "{}", sweep.runs_with_fault);
}

#[test]
fn a_job_with_no_pair_passes_only_if_it_says_so() {
    let alone = || Scenario::builder("tcp").hosts("node", 1, &[("eth0", "10.0.0.1/24")]);
    assert!(alone().build().unwrap().run(0).unmet[0].contains("no pair"));
    assert!(alone().set("expect.links", 0).build().unwrap().run(0).passed);
}

#[test]
fn a_crash_or_pause_strikes_at_its_time_even_before_the_rank_has_started() {
    let late = r#"{ kind = "late-start", rank = 1, by = "1s" }"#;
    let run = |fault| two_hosts("tcp", late).fault(fault).build().unwrap().run(0);
    let crashed = run(r#"{ kind = "crash", rank = 1, at = "1ms" }"#);
    assert_eq!((crashed.outcome, struck_at(&crashed)[1]), (Outcome::Hang, Some(1000)));
    let cause = crashed.stuck[0].cause.as_deref();
    assert_eq!(cause, Some("the fence waits for rank 1; rank 1 crashed at 1 ms"));
    let paused = run(r#"{ kind = "pause", rank = 1, at = "1ms", until = "2s" }"#);
    assert!(paused.passed && fixture::elapsed(&paused) > Duration::from_secs(2));
}

#[test]
fn a_second_fence_waits_for_all_ranks() {
    let played = play("roce", "", 0, |rank, input, out| match input {
        Input::Fenced if rank == 0 => out.fence(),
        Input::Fenced => out.set_timer((), Duration::from_secs(300)),
        Input::Fired(()) => out.fence(),
        _ => {}
    });
    let times: Vec<u64> = played.inputs[0].iter().map(|(at, _)| at.as_secs()).collect();
    assert_eq!(times, [0, 300, 600]);
}

/// Rank 0 dials rank 1 once its listener is there.
fn dial_once(rank: u32, input: &Input<()>, out: &mut Out<()>) {
    match input {
        Input::Fenced if rank == 1 => _ = out.listen(Port::Exactly(7000), 8),
        Input::Fenced => _ = out.dial(Rank(1), SocketAddr::new(ip(1), 7000), None),
        _ => {}
    }
}

#[test]
fn what_had_arrived_is_read_before_a_reset() {
    let faults = r#"{ kind = "pause", rank = 1, at = "1us", until = "2ms" },
        { kind = "reset", ranks = [0, 1], at = "1ms", optional = true }"#;
    let played = play("roce", faults, 0, |rank, input, out| match input {
        Input::Connected { stream, .. } => out.write(stream, &b"hello"[..]),
        input => dial_once(rank, &input, out),
    });
    let told: Vec<_> = played.inputs[1].iter().map(|(_, input)| input).collect();
    assert!(
        matches!(
            told[2..],
            [
                Input::Accepted { .. },
                Input::Read { bytes, .. },
                Input::Broken { error: NetError::Reset, .. }
            ] if bytes == "hello"
        ),
        "{told:?}"
    );
}

#[test]
fn a_hang_is_blamed_on_a_loss_only_while_that_lasts() {
    let cause = |until: &str| {
        let fault = format!(r#"{{ kind = "loss", rate = 1 {until} }}"#);
        let played = play("roce", &fault, 0, |rank, input, out| match input {
            Input::Fenced if rank == 0 => {
                dial_once(rank, &input, out);
                out.ready();
                out.set_timer((), Duration::from_millis(10));
            }
            Input::Fenced => out.ready(),
            Input::Fired(()) => out.close(wireup_protocol::StreamId(0)),
            _ => {}
        });
        played.result.stuck[0].cause.clone()
    };
    assert!(cause("").unwrap().ends_with("are being lost"));
    assert_eq!(cause(r#", until = "1s""#), None);
}

/// Each rank dials the other and keeps both connections, as a ring of two does.
struct BothWays(Rank);

impl Node for BothWays {
    type Config = Option<u32>;
    type Timer = ();

    fn start(_: &Self::Config, boot: &Boot, out: &mut Out<()>) -> Self {
        let peer = Rank(1 - boot.rank.0);
        out.listen(Port::Exactly(7000), 8);
        out.dial(peer, ([10, 0, 0, peer.0 as u8 + 1], 7000).into(), None);
        out.ready();
        Self(peer)
    }

    fn handle(&mut self, input: Input<()>, out: &mut Out<()>) {
        if let Input::Connected { stream, .. } | Input::Accepted { stream, .. } = input {
            out.link_up(self.0, Link::Stream(stream), Transport::Tcp);
        }
    }

    fn links_per_rail(stated: &Self::Config) -> Option<u32> {
        *stated
    }
}

#[test]
fn a_protocol_states_its_own_number_of_links_for_a_rail() {
    let run = |stated| {
        let hosts = Scenario::builder("tcp").hosts("node", 2, &[("eth0", "10.0.0.1/24")]);
        let scenario = hosts.set("workload.messages", Vec::<&str>::new()).build().unwrap();
        scenario.with_node::<BothWays>(stated).run(0)
    };
    assert_eq!(run(None).violations[0].name, "duplicate-link");
    assert_eq!((run(Some(2)).passed, run(Some(2)).link_count), (true, 2));
}

#[test]
fn a_paused_reader_holds_the_writer_up_once_its_window_is_full() {
    const LEN: usize = 2 << 20;
    let pause = r#"{ kind = "pause", rank = 1, after = { event = "accept" }, until = "1s" }"#;
    let played = play("roce", pause, 0, |rank, input, out| match input {
        Input::Connected { stream, .. } => {
            out.write(stream, vec![0; LEN]);
            out.watch_writable(stream);
        }
        input => dial_once(rank, &input, out),
    });
    let writable = played.inputs[0].iter().find(|(_, it)| matches!(it, Input::Writable { .. }));
    assert_eq!(writable.unwrap().0.as_secs(), 1);
}

fn kinds(sweep: &wireup_sim::sweep::SweepResult) -> Vec<(String, u64)> {
    sweep.scenarios[0].causes.iter().map(|cause| (cause.kind.clone(), cause.runs)).collect()
}

#[test]
fn the_names_of_hosts_do_not_change_the_causes() {
    let sweep = |names: [&str; 3]| {
        let host = |(nth, name)| {
            format!(
                "[[hosts]]\nname = '{name}'\ninterfaces = [{{ name = 'eth0', addrs = ['10.0.0.{nth}/24'] }}]\n"
            )
        };
        let hosts: String = (1..).zip(names).map(host).collect();
        let head = "engine = 'fast'\nprotocol = { name = 'tcp', profile = 'ompi-5' }\nchaos = { faults = ['partition'], until = '1h' }";
        kinds(&fixture::parse(&format!("{head}\n{hosts}")).sweep(0..60))
    };
    let numbered = sweep(["n0", "n1", "n2"]);
    assert!(!numbered.is_empty() && numbered.len() < 6, "{numbered:?}");
    assert_eq!(sweep(["ann", "bob", "cat"]), numbered);
}

#[test]
fn different_faults_are_different_causes() {
    let kind = |fault| {
        let scenario = two_hosts("tcp", fault).set("protocol.profile", "ompi-5").build().unwrap();
        kinds(&scenario.sweep(0..3)).remove(0)
    };
    let found = [
        r#"{ kind = "firewall", on = "*/eth0" }"#,
        r#"{ kind = "partition", between = [["node0"], ["node1"]] }"#,
        r#"{ kind = "loss", rate = 1 }"#,
    ]
    .map(kind);
    let expected = ["firewall-drop/firewall", "partition", "lost/loss"]
        .map(|end| (format!("error/timed-out/connection-failed/{end}"), 3));
    assert_eq!(found, expected);
}

#[test]
fn a_cause_holds_its_ranks_interfaces_addresses_and_fault() {
    let fault = r#"{ kind = "link-down", on = "node1/eth0" }"#;
    let builder = two_hosts("tcp", fault).set("protocol.profile", "ompi-5");
    let scenario = builder.set("workload.order", "in-turn").build().unwrap();
    let cause = scenario.run(0).failures.remove(0).causes.remove(0);
    let chain: Vec<_> = cause.chain().map(|cause| cause.kind).collect();
    assert_eq!(chain, [CauseKind::DialStopped, CauseKind::NoNeighbour, CauseKind::LinkDown]);
    assert_eq!((&cause.ranks[..], cause.fault), (&[Rank(0), Rank(1)][..], Some(0)));
    assert_eq!(cause.addresses, [[10, 0, 0, 1], [10, 0, 0, 2]].map(std::net::IpAddr::from));
    let down = &cause.chain().last().unwrap().interfaces[0];
    assert_eq!((&*down.host, &*down.name), ("node1", "eth0"));
}

#[test]
fn a_starved_peer_is_not_left_to_take_the_blame() {
    let hosts = Scenario::builder("psm").hosts("node", 3, &[("eth0", "10.0.0.1/24")]);
    let scenario = hosts
        .set("protocol.profile", "libfabric-2017")
        .set("protocol.psm.window", 1)
        .set("workload.pattern", "pairs")
        .set("workload.pairs", vec![vec![0, 1], vec![0, 2]])
        .fault(r#"{ kind = "pause", rank = 2 }"#);
    let failure = scenario.build().unwrap().run(0).failures.remove(0);
    assert_eq!((failure.peer, failure.cause.as_deref()), (Some(Rank(1)), Some("rank 2 is paused")));
}
