//! Simulated queue pairs against what Soft-RoCE and soft-iWARP do.

mod fixture;

use std::collections::BTreeSet;
use std::time::Duration;

use fixture::script::{Played, ip, play};
use wireup_protocol::Completion::{ReceiveFailed, Received, SendFailed, Sent};
use wireup_protocol::WorkError::{Flushed, ReceiverNotReady, RetryExceeded, TooLong};
use wireup_protocol::{Completion, Input, NetError, Port, QpId, QpParams, Rank};

const PORT: u16 = 7000;
/// Rank 0 dials and rank 1 accepts.
const QP: [QpId; 2] = [QpId(0), QpId(1)];
const BUFFER: u32 = 8;

/// What one end does.
#[derive(Clone, Copy, Default)]
struct End {
    rnr_retry: u8,
    retry_count: Option<u8>,
    /// The queue's size.
    room: Option<u32>,
    /// Posted before connecting or accepting.
    receives: u32,
    /// Posted with the sends.
    late_receives: u32,
    sends: &'static [&'static str],
    /// Counted from the fence; with none the acceptor acts as it accepts.
    after_ms: Option<u64>,
}

fn sender(sends: &'static [&'static str]) -> End {
    End { sends, after_ms: Some(1), ..End::default() }
}

fn receiver(receives: u32) -> End {
    End { receives, ..End::default() }
}

fn run(fabric: &str, faults: &str, seed: u64, ends: [End; 2]) -> Played {
    play(fabric, faults, seed, move |rank, input, out| {
        let (end, qp) = (ends[rank as usize], QP[rank as usize]);
        let mut params = QpParams::default();
        params.rnr_retry = end.rnr_retry;
        params.retry_count = end.retry_count.unwrap_or(params.retry_count);
        params.receives = end.room.unwrap_or(params.receives);
        let acts = match input {
            Input::Fenced => {
                if rank == 0 {
                    out.cm_connect(Rank(1), (ip(1), PORT).into(), ip(0), "hello", params);
                    out.post_receives(qp, end.receives, BUFFER);
                } else {
                    out.cm_listen(Port::Exactly(PORT));
                }
                if let Some(after) = end.after_ms {
                    out.set_timer((), Duration::from_millis(after));
                }
                false
            }
            Input::CmRequest { .. } => {
                out.post_receives(qp, end.receives, BUFFER);
                out.cm_accept(qp, "yes", params);
                end.after_ms.is_none()
            }
            input => input == Input::Fired(()),
        };
        if acts {
            out.post_receives(qp, end.late_receives, BUFFER);
            end.sends.iter().for_each(|&message| out.post_send(qp, message));
        }
    })
}

fn completions(played: &Played) -> [Vec<Completion>; 2] {
    let completion = |(_, input): &(_, Input<()>)| match input {
        Input::Completion { completion, .. } => Some(completion.clone()),
        _ => None,
    };
    played.inputs.each_ref().map(|inputs| inputs.iter().filter_map(completion).collect())
}

fn first(played: &Played, rank: usize, is_it: fn(&Input<()>) -> bool) -> Option<Duration> {
    played.inputs[rank].iter().find(|(_, input)| is_it(input)).map(|(at, _)| *at)
}

fn first_completion(played: &Played, rank: usize) -> Duration {
    first(played, rank, |input| matches!(input, Input::Completion { .. })).unwrap()
}

fn disconnected(played: &Played) -> [bool; 2] {
    [0, 1].map(|rank| first(played, rank, |i| matches!(i, Input::CmDisconnected { .. })).is_some())
}

fn received(text: &'static str) -> Completion {
    Received(text.into())
}

#[test]
fn sends_arrive_once_and_in_order_whatever_the_network_does() {
    let faults = ["loss", "duplicate", "reorder"]
        .map(|kind| format!(r#"{{ kind = "{kind}", rate = 0.1, at = "500us" }}"#))
        .join(",");
    for fabric in ["infiniband", "roce", "iwarp"] {
        for seed in 0..20 {
            let played = run(fabric, &faults, seed, [sender(&["a", "b", "c"]), receiver(9)]);
            let expected = [vec![Sent; 3], ["a", "b", "c"].map(received).to_vec()];
            assert_eq!(completions(&played), expected, "{fabric}, seed {seed}");
        }
    }
}

#[test]
fn a_send_without_a_receive_fails_the_sender_and_flushes_the_rest() {
    for fabric in ["infiniband", "roce"] {
        let played = run(fabric, "", 0, [End { receives: 1, ..sender(&["a", "b"]) }, receiver(0)]);
        let failures =
            vec![SendFailed(ReceiverNotReady), SendFailed(Flushed), ReceiveFailed(Flushed)];
        assert_eq!(completions(&played), [failures, vec![]]);
        assert_eq!(disconnected(&played), [false, false]);
        assert_eq!(played.violations(), ["no-posted-receive"]);
    }
}

#[test]
fn the_receivers_rnr_retry_decides_whether_a_late_receive_is_waited_for() {
    let late = |fabric, own, rnr_retry| {
        let late = End { rnr_retry, late_receives: 1, after_ms: Some(300), ..End::default() };
        run(fabric, "", 0, [End { rnr_retry: own, ..sender(&["a"]) }, late])
    };
    let patient = late("roce", 0, 7);
    assert_eq!(completions(&patient), [[Sent], [received("a")]]);
    assert_eq!(first_completion(&patient, 1).as_millis(), 308, "five waits of 61.44 ms");
    assert_eq!(completions(&late("roce", 7, 0))[0], [SendFailed(ReceiverNotReady)]);
    let two_tries = late("roce", 0, 2);
    assert_eq!(completions(&two_tries)[0], [SendFailed(ReceiverNotReady)]);
    assert_eq!(first_completion(&two_tries, 0).as_millis(), 123);
    assert_eq!(disconnected(&late("iwarp", 7, 7)), [true, true]);
}

#[test]
fn on_iwarp_a_send_without_a_receive_succeeds_and_ends_the_connection() {
    let played = run("iwarp", "", 0, [End { receives: 1, ..sender(&["a"]) }, receiver(0)]);
    assert_eq!(completions(&played), [vec![Sent, ReceiveFailed(Flushed)], vec![]]);
    assert_eq!(disconnected(&played), [true, true]);
    assert_eq!(played.violations(), ["no-posted-receive"]);
}

#[test]
fn only_on_iwarp_may_the_responder_not_send_first() {
    for after_ms in [None, Some(1)] {
        let ends = [receiver(1), End { after_ms, ..sender(&["a"]) }];
        assert_eq!(completions(&run("roce", "", 0, ends)), [[received("a")], [Sent]]);
        let played = run("iwarp", "", 0, ends);
        assert_eq!(completions(&played)[0], [ReceiveFailed(Flushed)]);
        assert_eq!(played.violations(), ["responder-sent-first"]);
    }
    let answerer = End { receives: 1, after_ms: Some(2), ..sender(&["b"]) };
    let played = run("iwarp", "", 0, [End { receives: 1, ..sender(&["a"]) }, answerer]);
    assert_eq!(completions(&played), [[Sent, received("b")], [received("a"), Sent]]);
}

#[test]
fn either_end_may_hear_of_the_connection_first() {
    for fabric in ["infiniband", "roce", "iwarp"] {
        let dialler_is_first = |seed| {
            let played = run(fabric, "", seed, [receiver(0); 2]);
            let at = |rank| first(&played, rank, |i| matches!(i, Input::CmEstablished { .. }));
            at(0).unwrap() < at(1).unwrap()
        };
        assert_eq!((0..40).map(dialler_is_first).collect::<BTreeSet<_>>().len(), 2, "{fabric}");
    }
}

#[test]
fn a_message_may_come_before_the_news_of_its_connection() {
    let overtakes = |seed| {
        let played = run("roce", "", seed, [receiver(1), End { after_ms: None, ..sender(&["a"]) }]);
        let established = first(&played, 0, |i| matches!(i, Input::CmEstablished { .. }));
        first_completion(&played, 0) < established.unwrap()
    };
    assert_eq!((0..100).map(overtakes).collect::<BTreeSet<_>>().len(), 2);
}

#[test]
fn private_data_is_padded_except_on_iwarp() {
    let private = |fabric| {
        run(fabric, "", 0, [receiver(0); 2]).inputs.map(|inputs| {
            inputs.into_iter().find_map(|(_, input)| match input {
                Input::CmRequest { private, .. } | Input::CmEstablished { private, .. } => {
                    Some(String::from_utf8(private.into()).unwrap())
                }
                _ => None,
            })
        })
    };
    assert_eq!(private("iwarp"), ["yes", "hello"].map(|text| Some(text.to_owned())));
    let padded = [format!("{:\0<196}", "yes"), format!("{:\0<56}", "hello")];
    assert_eq!(private("roce"), padded.map(Some));
}

#[test]
fn an_unacknowledged_send_fails_after_eight_timeouts() {
    let fault = r#"{ kind = "link-down", on = "node1/ib0", at = "500us" }"#;
    let played = run("infiniband", fault, 0, [sender(&["a", "b"]), receiver(2)]);
    assert_eq!(
        completions(&played),
        [vec![SendFailed(RetryExceeded), SendFailed(Flushed)], vec![]]
    );
    assert_eq!(first_completion(&played, 0).as_millis(), 1 + 8 * 4_294_967 / 1000);
}

#[test]
fn a_message_longer_than_its_buffer_fails_both_ends() {
    let played = run("roce", "", 0, [sender(&["123456789"]), receiver(2)]);
    let at_receiver = vec![ReceiveFailed(TooLong), ReceiveFailed(Flushed)];
    assert_eq!(completions(&played), [vec![SendFailed(TooLong)], at_receiver]);
    assert_eq!(played.violations(), ["receive-too-small"]);
}

#[test]
fn a_crash_disconnects_the_peer_and_a_loss_of_power_does_not() {
    for silent in [false, true] {
        let fault = format!(r#"{{ kind = "crash", rank = 1, at = "500us", silent = {silent} }}"#);
        assert_eq!(disconnected(&run("roce", &fault, 0, [receiver(1); 2])), [!silent, false]);
    }
}

#[test]
fn more_receives_than_any_device_holds_are_refused() {
    let played = run("infiniband", "", 0, [End::default(), receiver(u32::MAX)]);
    assert!(played.result.violations[0].detail.contains("posted more than"));
}

#[test]
fn a_queue_holds_the_receives_that_its_end_asked_room_for() {
    for side in [0, 1] {
        let violations = |receives, room| {
            let mut ends = [End::default(); 2];
            ends[side] = End { room, ..receiver(receives) };
            run("roce", "", 0, ends).violations().len()
        };
        assert_eq!([violations(512, None), violations(513, None)], [0, 1]);
        assert_eq!([violations(513, Some(513)), violations(40_000, Some(40_000))], [0, 1]);
    }
}

#[test]
fn the_diallers_retry_count_holds_for_both_ends() {
    let fault = r#"{ kind = "link-down", on = "node1/ib0", at = "500us" }"#;
    let dialler = End { retry_count: Some(1), ..receiver(1) };
    let played =
        run("infiniband", fault, 0, [dialler, End { retry_count: Some(7), ..sender(&["a"]) }]);
    assert_eq!(first_completion(&played, 1).as_millis(), 1 + 2 * 4_294_967 / 1000);
}

#[test]
fn set_up_fails_after_five_seconds_without_arp_and_sixteen_waits_without_an_answer() {
    let fails_at = |fault| {
        let played = run("roce", fault, 0, [End::default(); 2]);
        first(&played, 0, |input| matches!(input, Input::CmFailed { .. })).unwrap().as_millis()
    };
    assert_eq!(fails_at(r#"{ kind = "link-down", on = "node1/ib0" }"#), 5000);
    assert_eq!(fails_at(r#"{ kind = "loss", rate = 1.0 }"#), 16 * 4_294_967 / 1000);
}

/// Rank 0 makes `dials` requests, and rank 1 answers each as `answer` says.
fn dial(
    fabric: &str,
    faults: &str,
    dials: u32,
    closes_after: Option<Duration>,
    answer: impl Fn(QpId, &mut wireup_protocol::Out<()>) + Send + Sync + 'static,
) -> Played {
    play(fabric, faults, 0, move |rank, input, out| match input {
        Input::Fenced if rank == 1 => _ = out.cm_listen(Port::Exactly(PORT)),
        Input::Fenced => {
            for _ in 0..dials {
                out.cm_connect(Rank(1), (ip(1), PORT).into(), ip(0), "", QpParams::default());
            }
            closes_after.into_iter().for_each(|after| out.set_timer((), after));
        }
        Input::Fired(()) => out.close_qp(QP[0]),
        Input::CmRequest { qp, .. } => answer(qp, out),
        _ => {}
    })
}

fn last(played: &Played, rank: usize) -> Input<()> {
    played.inputs[rank].last().unwrap().1.clone()
}

#[test]
fn each_kind_of_answer_has_its_own_room_for_private_data() {
    let accept = |fabric, len| {
        dial(fabric, "", 1, None, move |qp, out| {
            out.cm_accept(qp, vec![7; len], QpParams::default())
        })
    };
    let established = |len| Input::CmEstablished { qp: QP[0], private: vec![7; len].into() };
    assert_eq!(last(&accept("roce", 196), 0), established(196));
    assert_eq!(last(&accept("iwarp", 255), 0), established(255));
    let invalid = Input::CmFailed { qp: QP[1], error: NetError::InvalidArgument };
    assert_eq!(last(&accept("roce", 197), 1), invalid);
    for (len, byte) in [(148, 7), (149, 0)] {
        let played = dial("roce", "", 1, None, move |qp, out| out.cm_reject(qp, vec![7; len]));
        let rejected = Input::CmRejected { qp: QP[0], private: vec![byte; 148].into() };
        assert_eq!(last(&played, 0), rejected);
    }
}

#[test]
fn a_dialler_that_gives_up_rejects_the_reply_or_makes_accepting_fail() {
    let end_of = |fault, closes_after_ms| {
        let after = Some(Duration::from_millis(closes_after_ms));
        let accept =
            |qp, out: &mut wireup_protocol::Out<()>| out.cm_accept(qp, "", QpParams::default());
        last(&dial("roce", fault, 1, after, accept), 1)
    };
    let slow = r#"{ kind = "delay", by = "10ms" }"#;
    assert_eq!(end_of(slow, 15), Input::CmRejected { qp: QP[1], private: vec![0; 148].into() });
    assert_eq!(end_of(slow, 50), Input::CmDisconnected { qp: QP[1] });
    let unread = r#"{ kind = "delay", by = "10ms" }, { kind = "pause", rank = 1, at = "5ms", until = "1s" }"#;
    assert_eq!(end_of(unread, 15), Input::CmFailed { qp: QP[1], error: NetError::InvalidArgument });
}

#[test]
fn a_listener_drops_requests_past_1024_unread_ones_until_they_are_repeated() {
    let fault = r#"{ kind = "delay", by = "10ms" }, { kind = "pause", rank = 1, at = "5ms", until = "1s" }"#;
    let played = dial("roce", fault, 1030, None, |qp, out| out.cm_reject(qp, ""));
    let requests_in_second = |second| {
        let is_it = |(at, input): &&(Duration, _)| {
            at.as_secs() == second && matches!(input, Input::CmRequest { .. })
        };
        played.inputs[1].iter().filter(is_it).count()
    };
    assert_eq!([requests_in_second(1), requests_in_second(4)], [1024, 6]);
}
