use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use wireup_protocol::builtin::{advisors, stacks};

use super::*;

const DIAL: &str = "\
--------------------------------------------------------------------------
WARNING: Open MPI failed to TCP connect to a peer MPI process.  This
should not happen.

Your Open MPI job may now hang or fail.

  Local host: node0
  PID:        11037
  Message:    connect() to 10.123.0.12:1024 failed
  Error:      No route to host (113)
--------------------------------------------------------------------------
";
const INBOUND: &str = "\
Open MPI detected an inbound MPI TCP connection request from a peer
  Local host:          node1
  Peer hostname:       node0 ([[12342,1],0])
  Source IP of socket: 10.24.0.11
  Known IPs of peer:   
\t192.168.24.11
\tfd00::11
--------------------------------------------------------------------------
my address is 10.9.9.9
";
const LINES: &str = "\
[n1][[1,1],1][../btl_tcp_component.c:988:mca_btl_tcp_component_create_listen] bind() failed: no port available in the range [46000..46002]
[n2][[1,1],0][btl_tcp_endpoint.c:803:mca_btl_tcp_endpoint_start_connect] Unable to connect to the peer fd00::2 on port 1024: Network is unreachable
[n3][[1,1],0][btl_tcp_endpoint.c:638:mca_btl_tcp_endpoint_complete_connect] connect() to 10.0.0.2 failed: Connection timed out (110)
At least one pair of MPI processes are unable to reach each other for
  Process 1 ([[55593,1],0]) is on host: n4.example.org
  Process 2 ([[55593,1],1]) is on host: unknown!
  BTLs attempted: self sm
PRTE has lost communication with a remote daemon.
  HNP daemon   : [prterun-n5-9@0,0] on node n5
  Remote daemon: [prterun-n5-9@0,1] on node n6
";
const PREFIXES: [&str; 9] = [
    "[1,0]<stderr>:",
    "[prterun-node0-15979@1,0]<stderr>: ",
    "Mon Jan  4 10:00:00 2027[1,3]<stderr>:",
    " 12: ",
    "node7: ",
    "2027-01-04T10:00:00.123Z ",
    "Jan 04 10:00:00 node9 mpirun[77]: ",
    "> ",
    "\x1b[31m\u{a0}",
];

fn log(text: &str) -> Log {
    read(text, advisors().next().unwrap().log_patterns()).unwrap()
}

/// Each message's name and the facts that it has.
fn outline(text: &str) -> Vec<String> {
    let line = |message: &Message| {
        let mut facts = serde_json::to_value(&message.named).unwrap();
        facts
            .as_object_mut()
            .unwrap()
            .retain(|_, it| !it.is_null() && *it != serde_json::json!([]));
        facts.sort_all_objects();
        format!("{} {facts}", message.pattern.name).replace('"', "")
    };
    log(text).messages.iter().map(line).collect()
}

fn prefixed(prefix: &str, text: &str) -> Vec<String> {
    text.lines().map(|line| format!("{prefix}{line}\n")).collect()
}

#[test]
fn each_message_gives_its_hosts_and_addresses() {
    assert_eq!(
        outline(&[DIAL, INBOUND, LINES].concat()),
        [
            "dial-failed {dialled:10.123.0.12,error:No route to host,host:node0,port:1024}",
            "unexpected-source {host:node1,known:[192.168.24.11,fd00::11],peer:node0,source:10.24.0.11}",
            "no-free-port {host:n1,subject:46000..46002}",
            "dial-impossible {dialled:fd00::2,error:Network is unreachable,host:n2,port:1024}",
            "dial-failed {dialled:10.0.0.2,error:Connection timed out,host:n3}",
            "unreachable {host:n4.example.org,subject:self sm}",
            "daemon-lost {host:n5,peer:n6}",
        ]
    );
}

#[test]
fn repeats_are_counted_and_the_version_is_told_where_it_shows() {
    let twice = log(&DIAL.repeat(2));
    assert_eq!((twice.messages.len(), twice.messages[0].line, twice.messages[0].count), (1, 2, 2));
    assert!(twice.profiles.is_empty());
    assert_eq!(Vec::from_iter(log(LINES).profiles), ["ompi-5", "ompi-5-weighted"]);
}

#[test]
fn a_log_with_too_many_messages_is_refused() {
    let text = "readv failed: \n".repeat(MAX_MESSAGES + 1);
    let error = read(&text, advisors().next().unwrap().log_patterns()).unwrap_err();
    assert!(error.to_string().contains("the limit is 100000"), "{error}");
}

#[test]
fn every_pattern_has_a_name_of_its_own_and_is_in_the_manual() {
    let manual = include_str!("../../../../docs/reference/logs.md");
    let of_stacks = stacks().flat_map(|stack| [stack.log_patterns(), stack.framework()]);
    for pattern in
        advisors().map(|it| it.log_patterns()).chain(of_stacks).flat_map(|it| it.messages)
    {
        assert_eq!(
            manual.matches(&format!("| `{}` |", pattern.name)).count(),
            1,
            "{}",
            pattern.name
        );
        assert!(pattern.facts.iter().all(|(_, template)| template.contains("{}")));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_prefix_changes_nothing(prefix in prop::sample::select(&PREFIXES[..]), text in prop::sample::select(&[DIAL, INBOUND, LINES][..])) {
        prop_assert_eq!(outline(&prefixed(prefix, text).concat()), outline(text));
    }

    #[test]
    fn the_lines_of_labelled_ranks_may_interleave(turns in prop::collection::vec(any::<bool>(), 30), is_tagged: bool) {
        let other = DIAL.replace("node0", "node1").replace("0.12", "0.11");
        let labels = if is_tagged { ["[1,0]<stderr>:", "[1,1]<stderr>:"] } else { ["0: ", "1: "] };
        let mut ranks = [prefixed(labels[0], DIAL).into_iter(), prefixed(labels[1], &other).into_iter()];
        let mut text: String = turns.iter().filter_map(|&turn| ranks[usize::from(turn)].next()).collect();
        text.extend(ranks.into_iter().flatten());
        let sorted = |text: &str| BTreeSet::from_iter(outline(text));
        prop_assert_eq!(sorted(&text), sorted(&format!("{DIAL}{other}")));
    }

    #[test]
    fn damage_never_panics(at: prop::sample::Index, cut in 0..40usize, junk in "[\\[\\]():é \n]{0,600}") {
        let text = [DIAL, INBOUND, LINES].concat();
        let at = at.index(text.len() - cut);
        let damaged = [&text[..at], &junk, &text[at + cut..]].concat();
        prop_assert!(log(&damaged).messages.len() >= 5);
    }
}
