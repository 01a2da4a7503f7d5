//! The driver and the coordinator on turmoil's network, in its virtual time.

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::Duration;

use turmoil::Sim;
use wireup_protocol::builtin::{Builtin, Profile, Settings};
use wireup_protocol::job::{Order, Outcome, Pattern, RunResult, Workload};
use wireup_protocol::{Boot, Input, Node, Out, Rank, Reason, Shared, StreamId};
use wireup_real::turmoil::add_job;
use wireup_real::{Job, RealResult};

const HOSTS: [&str; 3] = ["a", "b", "c"];
const PROTOCOLS: [&str; 3] = ["tcp", "psm", "stack"];
const DEADLINE: Duration = Duration::from_secs(5);

struct Cluster {
    sim: Sim<'static>,
    result: Rc<OnceCell<RealResult>>,
}

fn job(protocol: &str, order: Order) -> Job<Builtin> {
    let mut settings = Settings::new(Profile::find(protocol, "robust").unwrap());
    settings.change(|common| common.deadline = DEADLINE);
    let workload = Workload::new(3, Pattern::AllToAll, order, vec![8, 20_000]);
    let mut job = Job::new(Shared::new(settings), Shared::new(workload));
    job.deadline = DEADLINE;
    job
}

impl Cluster {
    fn new(job: Job<Builtin>) -> Self {
        let mut sim = turmoil::Builder::new()
            .rng_seed(1)
            .simulation_duration(Duration::from_secs(120))
            .min_message_latency(Duration::from_millis(1))
            .max_message_latency(Duration::from_millis(5))
            .build();
        let result = add_job(&mut sim, job, &HOSTS);
        Self { sim, result }
    }

    /// All but the pair b - c have had time to finish.
    fn held(job: Job<Builtin>) -> Self {
        let mut cluster = Self::new(job);
        cluster.sim.hold("b", "c");
        cluster.stays_pending_for(Duration::from_secs(1));
        cluster
    }

    fn stays_pending_for(&mut self, time: Duration) {
        let until = self.sim.elapsed() + time;
        while self.sim.elapsed() < until {
            assert!(!self.sim.step().unwrap(), "it ended early: {:?}", self.result.get());
        }
    }

    fn finish(&mut self) -> RealResult {
        self.sim.run().unwrap();
        self.result.get().unwrap().clone()
    }
}

#[track_caller]
fn assert_connected(run: &RunResult) {
    let found = (run.outcome, run.link_count, run.passed);
    assert_eq!(found, (Outcome::Connected, 3, true), "{run:#?}");
}

#[test]
fn each_protocol_connects_in_either_order() {
    for protocol in PROTOCOLS {
        for order in [Order::AtOnce, Order::InTurn] {
            let result = Cluster::new(job(protocol, order)).finish();
            assert_connected(&result.run);
            assert_eq!(result.connect_times.unwrap().pairs, 3);
        }
    }
}

#[test]
fn a_held_pair_connects_on_release_and_is_the_slow_one() {
    for protocol in PROTOCOLS {
        let mut cluster = Cluster::held(job(protocol, Order::AtOnce));
        cluster.sim.release("b", "c");
        let result = cluster.finish();
        assert_connected(&result.run);
        let slow = result.connect_times.unwrap().outliers;
        assert_eq!(slow.iter().map(|pair| (pair.a.0, pair.b.0)).collect::<Vec<_>>(), [(1, 2)]);
    }
}

#[test]
fn a_pair_that_is_never_released_is_named() {
    for protocol in PROTOCOLS {
        let result = Cluster::held(job(protocol, Order::AtOnce)).finish();
        assert!(!result.run.passed && !result.run.failures.is_empty(), "{result:#?}");
        for failure in &result.run.failures {
            let pair = (failure.rank.0, failure.peer.map(|peer| peer.0));
            assert!(matches!(pair, (1, Some(2)) | (2, Some(1))), "{failure:?}");
        }
        assert_eq!(result.failures_by_host.keys().collect::<Vec<_>>(), ["b", "c"]);
    }
}

#[test]
fn work_pending_at_the_time_limit_is_a_hang() {
    let mut job = job("tcp", Order::AtOnce);
    job.time_limit = Duration::from_secs(2);
    let RealResult { run, dead_rails, .. } = Cluster::held(job).finish();
    let stuck: Vec<_> = run.stuck.iter().map(|stuck| (stuck.rank.0, stuck.peer)).collect();
    assert_eq!((run.outcome, run.link_count), (Outcome::Hang, 2));
    assert_eq!(stuck, [(1, Some(Rank(2))), (2, Some(Rank(1)))]);
    let dead: Vec<_> = dead_rails.iter().map(|rail| (&*rail.host, &*rail.problem)).collect();
    assert_eq!(dead, [("b", "no answer"), ("c", "no answer")]);
}

#[test]
fn a_crashed_rank_is_named_within_the_deadline() {
    for protocol in PROTOCOLS {
        let mut job = job(protocol, Order::AtOnce);
        // Shorter than the protocol's own, so that it is the coordinator that notices.
        job.deadline = Duration::from_secs(1);
        let mut cluster = Cluster::held(job);
        cluster.sim.crash("c");
        let failures = cluster.finish().run.failures;
        let named: Vec<_> = failures.iter().map(|failure| (failure.rank, failure.reason)).collect();
        assert_eq!(named, [(Rank(2), Reason::Crashed)], "{protocol}");
        assert!(cluster.sim.elapsed() < DEADLINE);
    }
}

#[test]
fn a_bounced_rank_connects_again() {
    for protocol in PROTOCOLS {
        for order in [Order::AtOnce, Order::InTurn] {
            let mut cluster = Cluster::held(job(protocol, order));
            cluster.sim.crash("c");
            cluster.sim.release("b", "c");
            cluster.stays_pending_for(Duration::from_millis(200));
            cluster.sim.bounce("c");
            assert_connected(&cluster.finish().run);
        }
    }
}

#[test]
fn limits_may_be_endless() {
    let mut job = job("tcp", Order::AtOnce);
    (job.time_limit, job.deadline) = (Duration::MAX, Duration::MAX);
    assert_connected(&Cluster::new(job).finish().run);
}

/// Writes to a stream that it never opened.
struct Careless;

impl Node for Careless {
    type Config = ();
    type Timer = ();

    fn start((): &(), _: &Boot, out: &mut Out<()>) -> Self {
        out.write(StreamId(4), &b"hello"[..]);
        out.ready();
        Self
    }

    fn handle(&mut self, _: Input<()>, _: &mut Out<()>) {}
}

#[test]
fn a_misused_handle_is_the_same_violation_as_in_a_simulation() {
    let workload = Workload::new(2, Pattern::Pairs(Vec::new()), Order::AtOnce, Vec::new());
    let mut job = Job::<Careless>::new((), Shared::new(workload));
    job.expect.links = Some(0);
    let mut sim = turmoil::Builder::new().rng_seed(1).build();
    let result = add_job(&mut sim, job, &HOSTS[..2]);
    sim.run().unwrap();
    let run = &result.get().unwrap().run;
    assert_eq!(run.unmet, ["expected no violation, got bad-handle"]);
    assert!(run.violations[0].detail.ends_with("it used stream 4, which is not open"));
}
