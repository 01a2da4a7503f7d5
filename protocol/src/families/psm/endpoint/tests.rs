//! `psm_ep_connect` and its exchange of messages, without a network.

use std::time::Duration;

use crate::Rank;
use crate::families::psm::Status::{
    AlreadyConnected, InvalidNode, InvalidPkey, InvalidUuidKey, InvalidVersion, Unreachable,
};
use crate::families::psm::{
    Action, Control, Endpoint, EndpointTimer, Identity, Library, Status, Timeout,
};

const BOTH: [Library; 2] = [Library::Psm, Library::Robust];
const OK: Option<Status> = Some(Status::Ok);
const TIMED_OUT: Option<Status> = Some(Status::Timeout);
const A_MINUTE: Timeout = Timeout::After(Duration::from_secs(60));

fn identity(rank: u32) -> Identity {
    Identity::new(Rank(rank), [1; 16])
}

/// Rank 0's endpoint.
struct Subject(Endpoint);

/// What one step asked for.
struct Did(Vec<Action>);

impl Subject {
    fn new(library: Library) -> Self {
        Self(Endpoint::new(identity(0), library, 100, 0))
    }

    fn step<R>(&mut self, step: impl FnOnce(&mut Endpoint, &mut Vec<Action>) -> R) -> Did {
        let mut actions = Vec::new();
        step(&mut self.0, &mut actions);
        Did(actions)
    }

    fn call(&mut self, peers: &[u32], mask: Option<&[bool]>, timeout: Timeout) -> Did {
        let peers: Vec<Rank> = peers.iter().copied().map(Rank).collect();
        self.step(|endpoint, actions| endpoint.connect(&peers, mask, timeout, actions).unwrap())
    }

    fn connect(&mut self, peers: &[u32]) -> Did {
        self.call(peers, None, A_MINUTE)
    }

    fn hear(&mut self, from: u32, message: Control) -> Did {
        self.step(|endpoint, actions| endpoint.receive(&identity(from), message, actions))
    }

    fn reply(&mut self, from: u32, status: Status) -> Did {
        self.hear(from, Control::Reply { epoch: 1, status })
    }

    fn fire(&mut self, timer: EndpointTimer) -> Did {
        self.step(|endpoint, actions| endpoint.fired(timer, actions))
    }

    fn resend(&mut self, peer: u32) -> Did {
        self.fire(EndpointTimer::Resend(Rank(peer)))
    }

    fn disconnect(&mut self, peer: u32) -> Did {
        self.step(|endpoint, actions| endpoint.disconnect(Rank(peer), actions))
    }
}

impl Did {
    fn sent(&self) -> Vec<(u32, Control)> {
        let sent = |action: &Action| match *action {
            Action::Send(peer, message) => Some((peer.0, message)),
            _ => None,
        };
        self.0.iter().filter_map(sent).collect()
    }

    fn asked(&self) -> Vec<u32> {
        self.sent().into_iter().map(|(peer, _)| peer).collect()
    }

    fn result(&self) -> Option<(Status, Vec<Option<Status>>)> {
        self.0.iter().find_map(|action| match action {
            Action::Finished(finished) => Some((finished.status, finished.slots.clone())),
            _ => None,
        })
    }

    fn deadline(&self) -> Option<(EndpointTimer, u128)> {
        self.0.iter().find_map(|action| match *action {
            Action::Timer(timer @ EndpointTimer::Deadline(_), Some(after)) => {
                Some((timer, after.as_millis()))
            }
            _ => None,
        })
    }

    fn gap(&self) -> Option<u128> {
        self.0.iter().find_map(|action| match action {
            Action::Timer(EndpointTimer::Resend(_), after) => after.map(|after| after.as_millis()),
            _ => None,
        })
    }

    fn aborts(&self) -> bool {
        self.0.iter().any(|action| matches!(action, Action::Abort(_)))
    }
}

#[test]
fn masked_slots_are_left_alone_and_the_own_id_needs_no_request() {
    let mut subject = Subject::new(Library::Psm);
    assert_eq!(subject.call(&[1, 2, 0], Some(&[false, true, true]), A_MINUTE).asked(), [2]);
    assert_eq!(subject.reply(2, Status::Ok).result(), Some((Status::Ok, vec![None, OK, OK])));
    assert_eq!([1, 2].map(|peer| subject.0.is_connected(Rank(peer))), [false, true]);
}

#[test]
fn an_empty_batch_is_an_error() {
    assert!(Subject::new(Library::Psm).0.connect(&[], None, A_MINUTE, &mut Vec::new()).is_err());
}

#[test]
fn each_slot_has_its_result_and_the_call_the_worst() {
    let mut subject = Subject::new(Library::Psm);
    let (deadline, _) = subject.connect(&[1, 2, 3, 4]).deadline().unwrap();
    for (peer, status) in [(1, Status::Ok), (2, InvalidVersion), (3, InvalidUuidKey)] {
        assert_eq!(subject.reply(peer, status).result(), None);
    }
    let slots = vec![OK, Some(InvalidVersion), Some(InvalidUuidKey), TIMED_OUT];
    assert_eq!(subject.fire(deadline).result(), Some((InvalidVersion, slots)));
}

#[test]
fn psm_raises_a_timeout_to_two_seconds_or_ten_milliseconds_a_selected_peer() {
    let wait = |library, selected: u32, ms| {
        let peers = Vec::from_iter(1..=500);
        let mask = Vec::from_iter(peers.iter().map(|&peer| peer <= selected));
        let timeout = Timeout::After(Duration::from_millis(ms));
        Subject::new(library).call(&peers, Some(&mask), timeout).deadline().unwrap().1
    };
    assert_eq!([1, 200, 201, 500].map(|n| wait(Library::Psm, n, 30)), [2000, 2000, 2010, 5000]);
    assert_eq!(wait(Library::Psm, 500, 6000), 6000);
    assert_eq!(wait(Library::Robust, 500, 30), 30);
}

#[test]
fn a_timeout_may_be_endless_or_already_over() {
    let call = |timeout| Subject::new(Library::Psm).call(&[1], None, timeout);
    let (endless, over) = (call(Timeout::Never), call(Timeout::Expired));
    assert_eq!((endless.asked(), endless.deadline(), endless.result()), (vec![1], None, None));
    assert_eq!((over.asked(), over.result()), (vec![], Some((Status::Timeout, vec![TIMED_OUT]))));
}

#[test]
fn the_gap_between_requests_doubles_up_to_100_ms_and_they_never_stop() {
    let mut subject = Subject::new(Library::Psm);
    let mut gaps = vec![subject.connect(&[1]).gap().unwrap()];
    gaps.extend((0..300).map(|_| subject.resend(1).gap().unwrap()));
    assert_eq!(gaps[..6], [2, 4, 8, 16, 32, 64]);
    assert_eq!(gaps[6..], [100; 295]);
}

#[test]
fn a_reply_frees_a_slot_of_the_window() {
    let mut subject = Subject(Endpoint::new(identity(0), Library::Psm, 2, 7));
    assert_eq!(subject.connect(&[1, 2, 3, 4]).asked(), [4, 1], "it starts at 7 modulo 4");
    assert_eq!(subject.reply(4, Status::Ok).asked(), [2]);
    assert_eq!(subject.reply(1, InvalidVersion).asked(), [3]);
}

#[test]
fn a_hundred_silent_peers_starve_the_rest_except_under_robust() {
    for (library, asked) in [(Library::Psm, vec![1]), (Library::Robust, vec![1, 101])] {
        let mut subject = Subject::new(library);
        assert_eq!(subject.connect(&Vec::from_iter(1..=102)).asked(), Vec::from_iter(1..=100));
        assert_eq!(subject.resend(1).asked(), asked);
        assert_eq!(subject.resend(1).asked(), [1], "a slot is given up only once");
    }
}

#[test]
fn the_checks_come_in_psms_order() {
    let mut me = identity(0);
    me.pkey = 0x8001;
    let mut subject = Subject(Endpoint::new(me, Library::Psm, 1, 0));
    let mut other = identity(1);
    (other.version, other.big_endian, other.uuid) = (2, true, [2; 16]);
    let mut answers = |other: Identity, status| {
        let did =
            subject.step(|it, to_do| it.receive(&other, Control::Request { epoch: 1 }, to_do));
        assert_eq!(did.sent(), [(1, Control::Reply { epoch: 1, status })]);
        assert_eq!(subject.0.knows(Rank(1)), status == Status::Ok);
    };
    answers(other, InvalidVersion);
    other.version = me.version;
    answers(other, InvalidNode);
    other.big_endian = me.big_endian;
    answers(other, InvalidPkey);
    other.pkey = me.pkey;
    answers(other, InvalidUuidKey);
    other.uuid = me.uuid;
    answers(other, Status::Ok);
}

#[test]
fn robust_checks_the_default_partition_too_and_takes_either_byte_order() {
    let (mut partitioned, mut big) = (identity(1), identity(1));
    (partitioned.pkey, big.big_endian) = (0x8001, true);
    let check = |other| BOTH.map(|library| Subject::new(library).0.check(other));
    assert_eq!(check(&partitioned), [Status::Ok, InvalidPkey]);
    assert_eq!(check(&big), [InvalidNode, Status::Ok]);
}

#[test]
fn connecting_again_is_harmless() {
    let mut subject = Subject::new(Library::Psm);
    subject.connect(&[1]);
    subject.reply(1, Status::Ok);
    let again = subject.connect(&[1]);
    assert_eq!(again.asked(), [0; 0]);
    assert_eq!(again.result(), Some((Status::Ok, vec![Some(AlreadyConnected)])));
}

#[test]
fn crossed_requests_are_independent() {
    let mut subject = Subject::new(Library::Psm);
    subject.connect(&[1]);
    let crossing = subject.hear(1, Control::Request { epoch: 1 });
    assert_eq!(crossing.sent(), [(1, Control::Reply { epoch: 1, status: Status::Ok })]);
    assert_eq!((subject.0.knows(Rank(1)), subject.0.is_connected(Rank(1))), (true, false));
    assert_eq!(subject.reply(1, Status::Ok).result(), Some((Status::Ok, vec![OK])));
}

#[test]
fn a_repeated_request_is_answered_again_and_a_repeated_reply_ignored() {
    let mut subject = Subject::new(Library::Psm);
    let reply = Action::Send(Rank(1), Control::Reply { epoch: 1, status: Status::Ok });
    let [first, second] = [0; 2].map(|_| subject.hear(1, Control::Request { epoch: 1 }).0);
    assert_eq!((first, second), (vec![reply.clone(), Action::Accepted(Rank(1))], vec![reply]));
    subject.connect(&[1]);
    subject.reply(1, Status::Ok);
    assert_eq!(subject.reply(1, InvalidVersion).0, []);
}

#[test]
fn psm_calls_a_duplicate_unreachable() {
    for (library, copy) in [(Library::Psm, Unreachable), (Library::Robust, Status::Ok)] {
        let mut subject = Subject::new(library);
        assert_eq!(subject.connect(&[1, 1]).asked(), [1]);
        assert_eq!(subject.reply(1, Status::Ok).result(), Some((copy, vec![OK, Some(copy)])));
    }
}

fn after_a_timeout(library: Library) -> Subject {
    let mut subject = Subject::new(library);
    let (deadline, _) = subject.connect(&[1]).deadline().unwrap();
    assert_eq!(subject.fire(deadline).result(), Some((Status::Timeout, vec![TIMED_OUT])));
    subject
}

#[test]
fn psm_aborts_on_a_retry_unless_a_late_reply_came() {
    assert!(after_a_timeout(Library::Psm).connect(&[1]).aborts());
    let mut lucky = after_a_timeout(Library::Psm);
    lucky.reply(1, Status::Ok);
    assert_eq!(lucky.connect(&[1]).result(), Some((Status::Ok, vec![Some(AlreadyConnected)])));
}

#[test]
fn robust_retries_a_peer_that_timed_out() {
    let mut subject = after_a_timeout(Library::Robust);
    assert_eq!(subject.connect(&[1]).sent(), [(1, Control::Request { epoch: 2 })]);
    assert_eq!(subject.reply(1, Status::Ok).0, [], "a reply to the first try");
    let reply = subject.hear(1, Control::Reply { epoch: 2, status: Status::Ok });
    assert_eq!(reply.result(), Some((Status::Ok, vec![OK])));
}

#[test]
fn only_psm_aborts_on_a_request_with_its_own_id() {
    let aborts = |library| Subject::new(library).hear(0, Control::Request { epoch: 1 }).aborts();
    assert_eq!(BOTH.map(aborts), [true, false]);
}

fn connected_both_ways() -> Subject {
    let mut subject = Subject::new(Library::Psm);
    subject.connect(&[1]);
    subject.reply(1, Status::Ok);
    subject.hear(1, Control::Request { epoch: 1 });
    subject
}

#[test]
fn a_peer_is_forgotten_once_both_directions_are_down() {
    let mut subject = connected_both_ways();
    assert_eq!(subject.disconnect(1).sent(), [(1, Control::Disconnect { epoch: 1 })]);
    subject.hear(1, Control::Disconnected { epoch: 1 });
    assert_eq!((subject.0.knows(Rank(1)), subject.0.is_connected(Rank(1))), (true, false));
    assert_eq!(
        subject.hear(1, Control::Disconnect { epoch: 1 }).0,
        [Action::Send(Rank(1), Control::Disconnected { epoch: 1 }), Action::Forgotten(Rank(1))]
    );
}

#[test]
fn an_unanswered_disconnect_is_given_up_after_two_seconds() {
    let mut subject = connected_both_ways();
    let gaps = std::iter::successors(subject.disconnect(1).gap(), |_| subject.resend(1).gap());
    assert_eq!(gaps.take(100).sum::<u128>(), 2026);
}

#[test]
fn late_copies_neither_revive_nor_end_a_connection() {
    let mut subject = Subject::new(Library::Psm);
    let request = |epoch| Control::Request { epoch };
    let disconnect = Control::Disconnect { epoch: 1 };
    let known = [request(1), disconnect, request(1), request(2), disconnect].map(|message| {
        subject.hear(1, message);
        subject.0.knows(Rank(1))
    });
    assert_eq!(known, [true, false, false, true, true]);
}

#[test]
fn a_disconnect_from_an_unknown_peer_is_answered() {
    let mut subject = Subject::new(Library::Psm);
    let answer = Action::Send(Rank(9), Control::Disconnected { epoch: 4 });
    assert_eq!(subject.hear(9, Control::Disconnect { epoch: 4 }).0, [answer]);
    assert_eq!(subject.disconnect(9).0, []);
}

#[test]
fn robust_takes_a_limited_member_of_its_partition() {
    let mut limited = identity(1);
    limited.pkey = 0x7fff;
    assert_eq!(Subject::new(Library::Robust).0.check(&limited), Status::Ok);
    let limited_too = Endpoint::new(limited, Library::Robust, 1, 0);
    assert_eq!(limited_too.check(&limited), InvalidPkey);
}
