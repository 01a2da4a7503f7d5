//! Each bug must be caught by `sweep` and by `check`, in a job that its sound twin passes.

use std::hash::Hash;
use std::ops::ControlFlow;
use std::time::Duration;

use wireup_protocol::Node;
use wireup_sim::check::{Bounds, Limit};
use wireup_sim::sweep::{Shard, Sweep};
use wireup_sim::{Protocol, Protocols};

use crate::datagrams::Datagrams;
use crate::queue_pairs::QueuePairs;
use crate::reduction::assert_alike;
use crate::streams::Streams;

const CROSSED: &str = "workload = { start_skew = '30us' }";
const ONLY_CONNECT: &str = "workload = { messages = [] }";
const ONE_WAY: &str = "workload = { pattern = 'pairs', pairs = [[0, 1]] }";
const TWO_ROUNDS: &str =
    "workload = { pattern = 'pairs', pairs = [[0, 1]], messages = ['8B', '8B'] }";
const ASK: &str = "workload = { pattern = 'pairs', pairs = [[0, 1]], messages = [] }";
const ASK_LOSSY: &str = "workload = { pattern = 'pairs', pairs = [[0, 1]], messages = [] }
    faults = [{ kind = 'loss', rate = 0.2 }]";
const RESTART: &str = "workload = { pattern = 'incast' }
    faults = [{ kind = 'crash', rank = 1, silent = true, restart_after = '1s', after = { event = 'link', rank = 1 } }]";
const STRANGER: &str = "faults = [{ kind = 'stranger', rank = 0, sends = 'other-job' }]";

/// `sign` is the violation or the outcome that the bug must show.
fn catch<N: Node<Config = String> + Clone + Hash + 'static>(bug: &str, job: &str, sign: &str) {
    let toy = Protocol::checkable::<N>("toy", |setup| Ok(setup.profile().to_owned()));
    let protocols = Protocols::new().with(toy.profile("sound", "").profile(bug, ""));
    let fabric = if bug == "acceptor-sends-first" { "iwarp" } else { "infiniband" };
    let text = format!(
        "{job}\nprotocol = {{ name = 'toy' }}\n[[hosts]]\nname = 'node'\ncount = 2\n\
         interfaces = [{{ name = 'eth0', addrs = ['10.0.0.1/24'], rdma = '{fabric}' }}]"
    );
    let mut bounds = Bounds::default();
    (bounds.splits, bounds.timeouts) =
        (bug.contains("short-read").into(), (bug == "impatient").into());

    let sound = protocols.parse(&text).unwrap();
    assert!(sound.sweep(0..100).passed, "{}", sound.sweep(0..100));
    let searched = assert_alike(&sound, &bounds);
    let cut_short = (job == ASK_LOSSY).then_some(Limit::Unexplored);
    assert!(searched.unmet.is_empty() && searched.cut_short == cut_short, "{searched:#?}");

    let broken = sound.with_profile(bug).unwrap();
    // Each run that never ends costs the whole wait.
    let seeds = match sign {
        "livelock" => 0..1,
        "unfinished" => 0..4,
        _ => 0..100,
    };
    let sweep = Sweep::new(vec![(bug.to_owned(), broken.clone())], seeds, Shard::WHOLE);
    let swept = sweep.patience(Duration::from_secs(2)).run(|_| ControlFlow::Continue(())).result();
    let unfinished = swept.scenarios[0].unfinished.as_ref().map(|_| "unfinished".to_owned());
    let outcomes = swept.outcomes.keys().map(ToString::to_string);
    let mut signs = swept.violations.keys().cloned().chain(outcomes).chain(unfinished);
    assert!(!swept.passed && signs.any(|shown| shown == sign), "{swept}");

    // Each search of a node that never returns costs the whole wait.
    let is_quick = sign != "unfinished";
    let searched =
        if is_quick { assert_alike(&broken, &bounds) } else { broken.check(&bounds).unwrap() };
    assert!(!searched.passed && !searched.complete);
    let found = searched.counterexample.unwrap();
    let shows_it = found.result.violations.iter().any(|violation| violation.name == sign);
    assert!(shows_it || found.cause.starts_with(sign), "{found:#?}");
    assert!(found.result.skipped_steps.is_empty(), "a step was skipped: {found:#?}");
    if is_quick {
        let saved = protocols.parse(&found.scenario.to_toml()).unwrap();
        assert_eq!(saved.run(saved.seed()), found.result);
        assert!(!saved.check(&Bounds::default()).unwrap().unmet.is_empty());
        assert!(saved.with_profile("sound").unwrap().run(0).is_clean());
    }
}

macro_rules! bugs {
    ($($node:ident { $($bug:ident: $job:ident => $sign:literal,)* })*) => {$($(
        #[test]
        fn $bug() {
            catch::<$node>(&stringify!($bug).replace('_', "-"), $job, $sign);
        }
    )*)*};
}

bugs! {
    Streams {
        lower_rank_flips_the_tie_break: CROSSED => "hang",
        higher_rank_flips_the_tie_break: CROSSED => "hang",
        no_incarnation_check: RESTART => "hang",
        no_arbitration: ONLY_CONNECT => "duplicate-link",
        acceptor_reports_no_link: CROSSED => "one-sided-link",
        trusts_any_hello: STRANGER => "wrong-peer",
        never_closes: CROSSED => "handle-leak",
        closes_twice: CROSSED => "bad-handle",
        takes_a_short_read_for_a_frame: CROSSED => "corrupt-message",
        sends_its_queue_twice: CROSSED => "duplicate-message",
        new_messages_pass_the_queue: CROSSED => "message-order",
        answers_keep_alives: ONE_WAY => "livelock",
        indexes_past_a_short_read: CROSSED => "panic",
        blocks_on_a_short_read: CROSSED => "unfinished",
        impatient: CROSSED => "error",
    }
    QueuePairs {
        cts_before_posting: ONE_WAY => "no-posted-receive",
        loses_a_credit: ONE_WAY => "credits-not-conserved",
        never_returns_a_credit: TWO_ROUNDS => "credit-deadlock",
        small_buffers: ONE_WAY => "receive-too-small",
        acceptor_sends_first: ONE_WAY => "responder-sent-first",
    }
    Datagrams {
        takes_sending_for_success: ASK => "false-success",
        asks_once: ASK_LOSSY => "hang",
        never_answers: ASK => "hang",
    }
}
