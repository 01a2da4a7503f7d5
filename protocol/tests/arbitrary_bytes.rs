//! Whatever a connection carries and however it is split, a TCP profile does not panic or misuse a handle.

mod driver;

use driver::{ACCEPTED, DIALLED, Process, converse, job, message};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use wireup_protocol::builtin::Profile;
use wireup_protocol::{Input, StreamId};

/// Those whose first stream is between two ranks, with a hello and then messages.
fn profiles() -> impl Strategy<Value = Profile> {
    let has_stages = |name: &str| ["gloo", "nccl", "ucx"].iter().any(|it| name.starts_with(it));
    let is_plain = |profile: &Profile| profile.protocol == "tcp" && !has_stages(profile.name);
    select(Profile::all().into_iter().filter(is_plain).collect::<Vec<_>>())
}

fn cuts() -> impl Strategy<Value = Vec<Index>> {
    prop::collection::vec(any::<Index>(), 0..8)
}

/// One end of a new connection, and the bytes that a sound peer would send it.
fn listening_end(profile: Profile, dials: bool) -> (Process, StreamId, Vec<u8>) {
    let [mut dialler, mut acceptor] = job(profile, None);
    let [there, back] = converse(&mut dialler.clone(), &mut acceptor.clone());
    if dials {
        dialler.dial();
        (dialler, DIALLED, back.concat())
    } else {
        acceptor.accept(ACCEPTED);
        (acceptor, ACCEPTED, there.concat())
    }
}

fn read_split(process: &mut Process, stream: StreamId, bytes: &[u8], cuts: &[Index]) {
    let mut cuts: Vec<_> = cuts.iter().map(|cut| cut.index(bytes.len() + 1)).collect();
    cuts.extend([0, bytes.len()]);
    cuts.sort_unstable();
    cuts.windows(2).for_each(|cut| process.read(stream, &bytes[cut[0]..cut[1]]));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_sound_stream_is_understood_however_it_is_split(profile in profiles(), cuts in cuts()) {
        let (mut process, stream, bytes) = listening_end(profile, false);
        read_split(&mut process, stream, &bytes, &cuts);
        prop_assert_eq!((process.links(), process.delivered()), (1, vec![message()]));
    }

    /// Noise alone rarely gets past a hello, so it follows a damaged part of a sound stream.
    #[test]
    fn a_damaged_stream_makes_at_most_one_link(
        profile in profiles(),
        dials: bool,
        kept in prop::option::of(any::<Index>()),
        damage in prop::collection::vec(any::<(Index, u8)>(), 0..3),
        noise in prop::collection::vec(prop_oneof![Just(0), any::<u8>()], 1..200),
        cuts in cuts(),
    ) {
        let (mut process, stream, mut bytes) = listening_end(profile, dials);
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        bytes.truncate(kept.map_or(bytes.len(), |kept| kept.index(bytes.len())));
        bytes.extend(noise);
        read_split(&mut process, stream, &bytes, &cuts);
        process.feed(Input::End { stream });
        prop_assert!(process.links() <= 1);
        prop_assert!(process.links() == 1 || process.delivered().is_empty());
        prop_assert!(!process.open.contains(&ACCEPTED));
    }
}
