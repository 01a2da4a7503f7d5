//! PSM's callers on one and the same job.

mod fixture;

use fixture::{elapsed, load, outputs, traced};
use wireup_protocol::job::{Outcome, RunResult};
use wireup_protocol::{Rank, Reason};

fn runs(name: &str, profile: &str) -> impl Iterator<Item = RunResult> {
    let scenario = load(name).with_profile(profile).unwrap();
    (0..20).map(move |seed| scenario.run(seed))
}

#[test]
fn a_duplicate_and_a_slow_peer_are_no_trouble_since_2017() {
    for result in ["libfabric-2017", "robust"].into_iter().flat_map(|p| runs("psm/duplicate", p)) {
        assert_eq!((result.passed, result.link_count, elapsed(&result).as_secs()), (true, 2, 3));
    }
}

#[test]
fn libfabric_2015_fails_only_the_duplicate() {
    for result in runs("psm/duplicate", "libfabric-2015") {
        let failure = &result.failures[0];
        assert_eq!((failure.peer, failure.reason), (Some(Rank(1)), Reason::HostUnreachable));
        assert!(failure.detail.starts_with("fi_av_insert of 3 returned 2."), "{failure:?}");
    }
}

#[test]
fn the_example_gives_up_after_two_seconds_and_calls_that_success() {
    for result in runs("psm/duplicate", "psm-example") {
        assert_eq!((result.passed, elapsed(&result).as_millis()), (false, 2000));
        let lie = result.violations.iter().find(|v| v.name == "false-success").unwrap();
        assert!(lie.detail.contains("rank 2"), "{lie:?}");
    }
}

#[test]
fn each_caller_waits_as_long_as_its_original() {
    for (profile, seconds) in [("robust", 30), ("libfabric-2014", 30), ("ompi-mtl", 180)] {
        let result = runs("psm/errors-as-events", profile).next().unwrap();
        assert_eq!((result.outcome, elapsed(&result).as_secs()), (Outcome::Error, seconds));
    }
}

#[test]
fn only_psm_lets_a_silent_peer_starve_a_healthy_one() {
    let starved = |profile| {
        let is_starved = |result: &RunResult| result.failures[0].detail.contains("node2");
        runs("psm/silent-peer-starves-the-rest", profile).filter(is_starved).count()
    };
    assert!(starved("libfabric-2017") > 0);
    assert_eq!(starved("robust"), 0);
}

#[test]
fn a_rank_that_only_answers_connects_on_its_first_send() {
    let (result, trace) = traced(&load("psm/second-call-without-mask"), 0);
    // The kind of a datagram is its 40th byte.
    let kinds = |rank| -> String {
        let sent = outputs(&trace, rank, "send-to");
        let kind = |hex: &str| char::from(u8::from_str_radix(&hex[78..80], 16).unwrap());
        sent.iter().map(|s| kind(s["bytes"].as_str().unwrap())).filter(|&k| k != 'A').collect()
    };
    assert_eq!((result.outcome, &*kinds(0), &*kinds(1)), (Outcome::Connected, "QDR", "RQD"));
}

#[test]
fn open_mpi_has_no_words_for_another_partition() {
    let result = runs("psm/other-partition", "ompi-mtl").next().unwrap();
    let detail = &result.failures[0].detail;
    assert!(detail.ends_with("unknown connect error, code 50"), "{detail}");
}

#[test]
fn its_table_is_read_as_typed_and_a_mistake_in_it_is_placed() {
    let read = |name: &str, entry: &str| {
        let head = format!("[protocol]\nname = '{name}'\n[protocol.psm]\n{entry}\n");
        let hosts = "[[hosts]]\nname = 'n'\ncount = 2\ninterfaces = [{ name = 'eth0', addrs = '10.0.0.1/24' }]";
        wireup_sim::Scenario::parse(&(head + hosts))
    };
    assert!(read("psm", "errors = ' Sync_Err'").unwrap().run(0).passed);
    for (name, entry, words) in [
        ("psm", "windows = 1", "did you mean `window`"),
        ("psm", "window = 0", "from 1"),
        ("psm", "timeout = 'soon'", "duration"),
        ("psm", "address_vector = 'tabel'", "did you mean `table`"),
        ("tcp", "window = 1", "no effect"),
    ] {
        let error = read(name, entry).unwrap_err();
        assert!(error.line() >= Some(3) && error.to_string().contains(words), "{error}");
    }
}

#[test]
fn open_mpis_time_out_reaches_only_its_own_caller() {
    let text =
        fixture::text("psm/errors-as-events") + "\n[protocol.mca]\nmtl_psm_connect_timeout = 7\n";
    for (profile, seconds) in [("ompi-mtl", 7), ("libfabric-2017", 30)] {
        let result = fixture::parse(&text).with_profile(profile).unwrap().run(0);
        assert_eq!(elapsed(&result).as_secs(), seconds);
    }
}
