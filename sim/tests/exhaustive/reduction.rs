//! The reductions must not change what a search finds.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use wireup_protocol::job::Outcome;
use wireup_protocol::{Boot, Input, Link, Node, Out, Port, Rank, Reason, StreamId, Transport};
use wireup_sim::check::{Bounds, CheckResult, Limit};
use wireup_sim::{Protocol, Protocols, Scenario};

use crate::{address_on, own_address};

/// Returns the reduced search.
pub(crate) fn assert_alike(scenario: &Scenario, bounds: &Bounds) -> CheckResult {
    let mut whole = bounds.clone();
    whole.reduce = false;
    let [reduced, whole] = [bounds, &whole].map(|bounds| scenario.check(bounds).unwrap());
    let finding = |it: &CheckResult| {
        // A search stops at its first failure, and which is first depends on the order.
        let ends = it.unmet.is_empty().then(|| (it.outcomes.clone(), it.violations.clone()));
        (it.passed, it.cut_short, ends)
    };
    assert_eq!(finding(&reduced), finding(&whole), "{bounds:?}\n{}", scenario.to_toml());
    assert!(!whole.by_pairs && whole.cut_short != Some(Limit::Memory));
    reduced
}

/// A rank dials those it wants and says who it is, and the lower rank's dial wins. Each bug is in
/// one pair only, the last that a search takes, unless it breaks the node's promise.
#[derive(Clone, Hash)]
struct Greeter {
    bug: String,
    rank: Rank,
    address: std::net::IpAddr,
    dials: BTreeMap<StreamId, Rank>,
    links: BTreeMap<Rank, StreamId>,
    /// The peer whose dial was answered last.
    scratch: Option<Rank>,
}

impl Greeter {
    fn has(&self, bug: &str, peer: Rank) -> bool {
        self.bug == bug && self.rank.min(peer) == Rank(1)
    }

    fn link(&mut self, peer: Rank, stream: StreamId, out: &mut Out<()>) {
        self.links.insert(peer, stream);
        out.link_up(peer, Link::Stream(stream), Transport::Tcp);
    }

    fn greeted(&mut self, stream: StreamId, peer: Rank, out: &mut Out<()>) {
        let is_dialling = self.dials.values().any(|&dialled| dialled == peer);
        let has_crossed = is_dialling && self.rank < peer;
        if has_crossed && self.has("aborts", peer) {
            out.fail(peer, Reason::Protocol, "crossed dials");
        } else if is_dialling && self.has("stays-silent", peer) {
        } else if (has_crossed || self.links.contains_key(&peer)) && !self.has("keeps-both", peer) {
            out.close(stream);
        } else {
            out.write(stream, vec![0]);
            self.link(peer, stream, out);
        }
    }
}

impl Node for Greeter {
    type Config = String;
    type Timer = ();

    fn start(bug: &String, boot: &Boot, out: &mut Out<()>) -> Self {
        out.listen(Port::Any, 64);
        let (dials, links, address) = (BTreeMap::new(), BTreeMap::new(), own_address(boot));
        Self { bug: bug.clone(), rank: boot.rank, address, dials, links, scratch: None }
    }

    fn keeps_peers_apart(_: &String) -> bool {
        true
    }

    fn handle(&mut self, input: Input<()>, out: &mut Out<()>) {
        match input {
            Input::Bound { port, .. } => {
                out.put(format!("{}:{}", self.address, port.unwrap()));
                out.fence();
            }
            Input::Fenced => out.ready(),
            Input::Connect { peers, .. } => peers.into_iter().for_each(|peer| out.get(peer)),
            Input::Got { rank, card } if !self.links.contains_key(&rank) => {
                self.dials.insert(out.dial(rank, address_on(&card), None), rank);
            }
            Input::Connected { stream, .. } => {
                out.write(stream, vec![self.rank.0 as u8]);
                if self.bug == "shares-a-variable" {
                    self.scratch = Some(self.dials[&stream]);
                }
            }
            Input::Read { stream, bytes } => match self.dials.remove(&stream) {
                Some(peer) => {
                    let peer = self.scratch.take().unwrap_or(peer);
                    self.link(peer, stream, out)
                }
                None => self.greeted(stream, Rank(bytes[0].into()), out),
            },
            Input::End { stream }
            | Input::Broken { stream, .. }
            | Input::DialFailed { stream, .. } => {
                self.dials.remove(&stream);
                self.links.retain(|_, link| *link != stream);
                out.close(stream);
            }
            _ => {}
        }
    }
}

const HOSTS: &str = "[[hosts]]\nname = 'node'\ncount = 3\ninterfaces = [{ name = 'eth0', addrs = ['10.0.0.1/24'], rdma = 'roce' }]";
/// With these the search goes on past every end but a violation.
const ANY_END: &str = "expect.outcome = ['connected', 'hang', 'error', 'unreachable']";
const BUGS: [&str; 5] = ["sound", "aborts", "stays-silent", "keeps-both", "shares-a-variable"];

fn greeters(bug: &str, pairs: &str, expect: &str) -> Scenario {
    let toy = Protocol::checkable::<Greeter>("toy", |setup| Ok(setup.profile().to_owned()));
    let toy = BUGS.into_iter().fold(toy, |toy, bug| toy.profile(bug, ""));
    let text = format!(
        "protocol = {{ name = 'toy', profile = '{bug}' }}\n{expect}\n\
         workload = {{ pattern = 'pairs', pairs = {pairs}, messages = [] }}\n{HOSTS}"
    );
    Protocols::new().with(toy).parse(&text).unwrap()
}

const CROSSING: &str = "[[0, 1], [0, 2], [1, 2], [2, 1]]";

#[test]
fn a_bug_in_the_last_pair_is_found_and_replays() {
    let sound = assert_alike(&greeters("sound", CROSSING, ""), &Bounds::default());
    assert!(sound.passed && sound.by_pairs && sound.trusts_peers_apart);
    for (bug, outcome) in [
        ("aborts", Outcome::Error),
        ("stays-silent", Outcome::Hang),
        ("keeps-both", Outcome::Connected),
    ] {
        let searched = assert_alike(&greeters(bug, CROSSING, ""), &Bounds::default());
        let found = searched.counterexample.unwrap().result;
        assert!(searched.by_pairs && !found.passed && found.skipped_steps.is_empty());
        assert_eq!(found.outcome, outcome);
    }
}

#[test]
fn a_broken_promise_or_an_allowed_abort_turns_the_reduction_off() {
    for bug in ["shares-a-variable", "aborts"] {
        assert!(!assert_alike(&greeters(bug, CROSSING, ANY_END), &Bounds::default()).by_pairs);
    }
}

#[test]
fn robust_is_searched_by_pairs_unless_they_share_something() {
    let by_pairs = |protocol: &str, workload: &str, host: &str| {
        let text = format!(
            "protocol = {{ {protocol} }}\n\
             workload = {{ pattern = 'incast', messages = [], {workload} }}\n{HOSTS}\n{host}"
        );
        let searched = assert_alike(&Scenario::parse(&text).unwrap(), &Bounds::default());
        assert!(searched.passed && !searched.trusts_peers_apart, "{text}");
        searched.by_pairs
    };
    assert!(by_pairs("name = 'tcp'", "", "") && by_pairs("name = 'cts'", "", ""));
    assert!(!by_pairs("name = 'tcp', backlog = 0", "", ""));
    assert!(!by_pairs("name = 'tcp'", "order = 'in-turn'", ""));
    assert!(!by_pairs("name = 'tcp'", "", "limits.open_files = 8"));
}

#[test]
fn robust_ends_alike_with_each_kind_of_mishap() {
    let text = format!(
        "protocol.name = 'tcp'\nworkload = {{ pattern = 'incast', messages = [] }}\n{HOSTS}"
    );
    let scenario = Scenario::parse(&text).unwrap();
    for kind in ["reset", "crash", "loss"] {
        let mut bounds = Bounds::default();
        (bounds.faults, bounds.fault_kinds) = (1, vec![kind.to_owned()]);
        assert!(assert_alike(&scenario, &bounds).by_pairs);
    }
}

/// Larger ones are left to `lab/reduction.py`.
#[test]
fn the_smallest_scenarios_end_alike() {
    for name in
        ["check/tcp", "check/cts", "check/psm", "check/stack-one-way", "mpich-v/crossed-dial"]
    {
        assert!(assert_alike(&crate::search::load(name), &Bounds::default()).passed);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn generated_jobs_end_alike(
        bug in select(&BUGS[..]),
        pairs in select(&["[[0, 1], [1, 2]]", "[[1, 2], [2, 1], [0, 2]]", "[[1, 0], [2, 0]]", "[[0, 1], [0, 2]]"][..]),
        kind in select(&["", "reset", "crash", "loss"][..]),
    ) {
        let mut bounds = Bounds::default();
        if !kind.is_empty() {
            (bounds.faults, bounds.fault_kinds) = (1, vec![kind.to_owned()]);
        }
        assert_alike(&greeters(bug, pairs, ANY_END), &bounds);
    }
}
