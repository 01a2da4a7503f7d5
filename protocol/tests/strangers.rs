//! Without the job key, nobody joins a `robust` job or holds on to its resources.

mod driver;

use std::time::Duration;

use driver::{ACCEPTED, DIALLED, Process, converse, message};
use wireup_protocol::builtin::Profile;
use wireup_protocol::{Input, JobKey, Output, StreamId};

const SECOND_ACCEPTED: StreamId = StreamId(3);
const MAC_LEN: usize = 32;

fn job(open_files: Option<u32>) -> [Process; 2] {
    driver::job(Profile::find("tcp", "robust").unwrap(), open_files)
}

#[test]
fn a_replayed_dial_is_refused() {
    for lower_dials in [true, false] {
        let [a, b] = job(None);
        let (mut dialler, mut acceptor) = if lower_dials { (a, b) } else { (b, a) };
        let [recorded, _] = converse(&mut dialler, &mut acceptor);
        assert_eq!((acceptor.links(), acceptor.delivered()), (1, vec![message()]));

        // With the link gone, nothing but the proof stands in the way.
        acceptor.feed(Input::End { stream: ACCEPTED });
        acceptor.accept(SECOND_ACCEPTED);
        recorded.iter().for_each(|turn| acceptor.read(SECOND_ACCEPTED, turn));
        assert!(acceptor.said.contains(&Output::Mark { name: "wrong job key".into() }));
        assert_eq!((acceptor.links(), acceptor.delivered().len(), acceptor.open.len()), (1, 1, 0));
    }
}

#[test]
fn a_replayed_challenge_is_refused() {
    let [mut dialler, mut acceptor] = job(None);
    let [_, recorded] = converse(&mut dialler, &mut acceptor);
    dialler.feed(Input::End { stream: DIALLED });
    dialler.feed(Input::Connected { stream: DIALLED, local: ([10, 0, 0, 1], 1).into() });
    assert!(dialler.take_written().starts_with(b"WIREUP"), "it dials again");

    dialler.read(DIALLED, &recorded[0]);
    assert!(dialler.said.contains(&Output::Mark { name: "wrong job key".into() }));
    assert_eq!((dialler.links(), dialler.take_written()), (1, vec![]));
}

#[test]
fn the_acceptors_own_mac_is_no_proof() {
    let [mut dialler, mut acceptor] = job(None);
    dialler.dial();
    acceptor.accept(ACCEPTED);
    acceptor.read(ACCEPTED, &dialler.take_written());
    let challenge = acceptor.take_written();
    acceptor.read(ACCEPTED, &challenge[challenge.len() - MAC_LEN..]);
    assert_eq!((acceptor.links(), acceptor.open.len()), (0, 0));
}

#[test]
fn ranks_with_different_keys_make_no_link() {
    let [mut dialler, mut acceptor] = job(None);
    dialler.key = JobKey::new(&[2; 32]);
    converse(&mut dialler, &mut acceptor);
    assert_eq!((dialler.links(), acceptor.links()), (0, 0));
}

#[test]
fn another_version_is_told_which_one_is_spoken() {
    let [_, mut acceptor] = job(None);
    acceptor.accept(ACCEPTED);
    acceptor.read(ACCEPTED, b"WIREUP\0\x02");
    assert_eq!((acceptor.take_written(), acceptor.open.len()), (b"XV\0\0\0\x01".to_vec(), 0));
}

#[test]
fn strangers_are_bounded_in_number_and_leave_room_for_a_peer() {
    for (open_files, room) in [(None, 72), (Some(32), 14)] {
        let [mut dialler, mut acceptor] = job(open_files);
        for nth in 1..=1000 {
            acceptor.accept(StreamId(2 * nth + 1));
            assert_eq!(acceptor.open.len(), room.min(nth as usize));
        }
        converse(&mut dialler, &mut acceptor);
        assert_eq!(acceptor.delivered(), [message()]);
    }
}

#[test]
fn a_stranger_that_drips_bytes_gets_no_more_than_ten_seconds() {
    let [_, mut acceptor] = job(None);
    acceptor.said.clear();
    acceptor.accept(ACCEPTED);
    b"WIREUP\0\x01".iter().for_each(|&byte| acceptor.read(ACCEPTED, &[byte]));
    let [Output::SetTimer { timer, after }] = acceptor.said[..] else {
        panic!("{:?}", acceptor.said)
    };
    assert_eq!(after, Duration::from_secs(10));
    acceptor.feed(Input::Fired(timer));
    assert!(acceptor.open.is_empty());
}
