//! Our two engines beside `turmoil::Sim`, madsim and a bare event queue. See `docs/reference/performance.md`.
//!
//! `cargo bench --bench engines [-- quick|million]`. Each figure comes from a process of its own, so that
//! peak memory is its alone. `-- ENGINE RANKS IDLE_SECONDS` is such a process, and suits a profiler.

mod bare_queue;
mod measure;
mod plain_turmoil;
mod table;

use std::time::Duration;

use wireup_protocol::job::Outcome;
use wireup_sim::Scenario;

use crate::measure::measure;

/// It lasts the whole run, and adds no work of its own.
const FAULT: &str = "[[faults]]\nkind = 'delay'\non = 'node0/eth0'\nby = '2us'";

/// The work of `scenarios/workloads/mesh.toml`.
fn mesh(engine: &str, size: u32, idle: u64, fault: &str) -> Scenario {
    let late = |rank| format!("[[faults]]\nkind = 'late-start'\nrank = {rank}\nby = '{idle}s'\n");
    let faults = (0..size).filter(|_| idle > 0).map(late).collect::<String>() + fault;
    let protocol = "profile = 'mpich-v'\nbacklog = 65536\n[workload]\nmessages = []";
    scenario(engine, size, protocol, &faults)
}

fn neighbours(size: u32) -> Scenario {
    scenario("fast", size, "[workload]\npattern = 'neighbours'\ndegree = 6", "")
}

fn scenario(engine: &str, size: u32, job: &str, faults: &str) -> Scenario {
    let text = format!(
        "engine = '{engine}'\n[protocol]\nname = 'tcp'\n{job}\n\
         [network]\nlatency = '1us'\njitter = '9us'\n\
         [[hosts]]\nname = 'node'\ncount = {size}\n\
         interfaces = [{{ name = 'eth0', addrs = ['10.0.0.1/8'] }}]\n{faults}"
    );
    Scenario::parse(&text).unwrap()
}

fn simulate(scenario: &Scenario, links: u32) {
    measure(|seed| {
        let result = scenario.run(seed);
        // MPICH-V has a rare deadlock, which costs it a link at most.
        let lost = usize::from(result.outcome == Outcome::Hang);
        assert!(result.link_count + lost >= links as usize, "{}", result.outline());
    });
}

fn main() {
    let args: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let [engine, size, idle] = &args[..] else {
        return table::print(args.first().map(String::as_str));
    };
    let (size, idle): (u32, u64) = (size.parse().unwrap(), idle.parse().unwrap());
    match &**engine {
        "plain-turmoil" => {
            measure(|seed| plain_turmoil::run(size, Duration::from_secs(idle), seed))
        }
        "bare-queue" => measure(|seed| bare_queue::run(size, seed)),
        "neighbours" => simulate(&neighbours(size), size * 3),
        "one-fault" => simulate(&mesh("fast", size, idle, FAULT), size * (size - 1) / 2),
        engine => simulate(&mesh(engine, size, idle, ""), size * (size - 1) / 2),
    }
}
