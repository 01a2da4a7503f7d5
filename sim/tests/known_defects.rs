//! Defects of the named profiles that an outcome alone does not show.

mod fixture;

use fixture::{load, outputs, rails, traced};

#[test]
fn an_abandoned_dial_becomes_a_second_link_at_the_winner_only() {
    let (_, trace) = traced(&load("handshake/abandoned-dial-adopted"), 0);
    let links = |rank, peer: u32| {
        outputs(&trace, rank, "link-up").iter().filter(|link| link["peer"] == peer).count()
    };
    assert_eq!((links(0, 1), links(1, 0)), (2, 1));
}

#[test]
fn an_interface_of_a_disabled_family_changes_the_pairing() {
    let with = fixture::text("interfaces/disabled-family-still-counts");
    let without: Vec<_> = with.lines().filter(|line| !line.contains("eth8")).collect();
    let run = |text: &str| rails(&fixture::parse(text).run(0));
    assert_eq!(run(&with), ["2001:db8:1::1 - 2001:db8:2::2", "2001:db8:2::1 - 2001:db8:1::2"]);
    assert_eq!(run(&without.join("\n")), ["2001:db8:1::1 - 2001:db8:1::2"]);
}

#[test]
fn a_full_accept_queue_costs_a_retransmission() {
    let result = load("limits/local-ranks-fill-backlog").run(0);
    assert!(fixture::elapsed(&result).as_millis() >= 200, "{}", result.elapsed_ns);
}

#[test]
fn every_dial_that_overflowed_an_accept_queue_is_told_as_such() {
    for name in ["limits/accept-queue-overflows", "mpich-v/backlog-of-five"] {
        let stuck = load(name).run(0).stuck;
        let causes: Vec<_> = stuck.into_iter().map(|stuck| stuck.cause.unwrap()).collect();
        assert!(!causes.is_empty(), "{name}");
        assert!(causes.iter().all(|cause| cause.contains("accept queue was full")), "{causes:?}");
    }
}
