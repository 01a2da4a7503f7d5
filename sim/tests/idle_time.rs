//! Virtual time in which nothing happens costs nothing.

mod fixture;

use wireup_protocol::builtin::Profile;
use wireup_protocol::job::Outcome;

/// Ranks 0 and 1 connect, and then sit on their link while the job waits for a fault to end.
fn events_with_idle_time(profile: &str, seconds: u64) -> usize {
    let scenario = fixture::parse(&format!(
        r#"
        time_limit = "1h"
        protocol = {{ name = "tcp", profile = "{profile}" }}
        workload = {{ pattern = "pairs", pairs = [[0, 1]] }}
        faults = [{{ kind = "crash", rank = 2, at = "1us", restart_after = "{seconds}s" }}]
        [[hosts]]
        name = "node"
        count = 3
        interfaces = [{{ name = "eth0", addrs = ["10.0.0.1/24"] }}]
        "#
    ));
    let (result, trace) = fixture::traced(&scenario, 0);
    assert_eq!((result.outcome, result.link_count), (Outcome::Connected, 1), "{profile}");
    assert_eq!(fixture::elapsed(&result).as_secs(), seconds, "{profile}");
    trace.len()
}

#[test]
fn ten_idle_minutes_add_no_events() {
    // These connect to every rank as they start, so they poll or fail while one is away.
    let links_early = |it: &&Profile| {
        it.protocol == "tcp"
            && !["gloo", "nccl", "ucx"].iter().any(|stack| it.name.starts_with(stack))
    };
    for Profile { name, .. } in Profile::all().iter().filter(links_early) {
        assert_eq!(events_with_idle_time(name, 601), events_with_idle_time(name, 1), "{name}");
    }
}
