//! Every built-in profile, in a job whose streams, sends, private data, datagrams and cards are damaged.
//!
//! The first byte chooses the profile, and the second whether forged tags pass. Each four after them
//! are an edit: which arrival, what to do, where, and with which byte.
#![no_main]

mod common;

use std::sync::LazyLock;

use wireup_protocol::builtin::{Builtin, Profile, Settings, Timer};
use wireup_protocol::settings::Value;
use wireup_protocol::{Boot, Bytes, Completion, Input, Node, Out, Shared};
use wireup_sim::Scenario;

struct Damaged {
    node: Builtin,
    trusts_all: bool,
    edits: Vec<[u8; 4]>,
    /// Counts by two, so that each rank has edits of its own.
    arrival: usize,
}

impl Damaged {
    fn damage(&mut self, arrived: &mut Bytes) {
        let mut bytes = arrived.to_vec();
        for &[_, how, at, byte] in
            self.edits.iter().filter(|edit| usize::from(edit[0] % 64) == self.arrival)
        {
            let at = usize::from(at) % (bytes.len() + 1);
            match how % 6 {
                0 => bytes.iter_mut().skip(at).take(1).for_each(|old| *old = byte),
                1 => bytes
                    .iter_mut()
                    .skip(at)
                    .take(usize::from(how / 16))
                    .for_each(|old| *old = byte),
                2 => bytes.insert(at, byte),
                3 => bytes.truncate(at),
                4 => drop(bytes.drain(..at)),
                _ => bytes.extend_from_within(at..bytes.len().min(at + usize::from(byte))),
            }
        }
        self.arrival += 2;
        *arrived = bytes.into();
    }
}

impl Node for Damaged {
    type Config = (Shared<Settings>, Vec<u8>);
    type Timer = Timer;

    fn start((settings, plan): &Self::Config, boot: &Boot, out: &mut Out<Timer>) -> Self {
        Self {
            node: Builtin::start(settings, boot, out),
            trusts_all: plan[0] % 2 == 1,
            edits: plan[1..].as_chunks().0.to_vec(),
            arrival: boot.rank.index(),
        }
    }

    fn handle(&mut self, mut input: Input<Timer>, out: &mut Out<Timer>) {
        match &mut input {
            Input::Read { bytes, .. }
            | Input::Datagram { bytes, .. }
            | Input::CmRequest { private: bytes, .. }
            | Input::CmEstablished { private: bytes, .. }
            | Input::CmRejected { private: bytes, .. }
            | Input::Completion { completion: Completion::Received(bytes), .. }
            | Input::Got { card: bytes, .. } => self.damage(bytes),
            Input::Verified { valid, .. } => *valid |= self.trusts_all,
            _ => {}
        }
        if !matches!(&input, Input::Read { bytes, .. } if bytes.is_empty()) {
            self.node.handle(input, out);
        }
    }
}

static JOB: LazyLock<Scenario> = LazyLock::new(|| {
    common::two_hosts("tcp").set("workload.messages", ["8B", "300B"]).build().unwrap()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [profile, flags, ..] = *input else { return };
    let profiles = Profile::all();
    let mut settings = Settings::new(profiles[usize::from(profile) % profiles.len()]);
    if flags & 2 != 0 {
        for key in ["btl_tcp_eager_limit", "btl_openib_eager_limit"] {
            settings.set("mca", key, Value::Text("128")).unwrap();
        }
    }
    let config = (Shared::new(settings), input[1..].to_vec());
    JOB.clone().with_node::<Damaged>(config).run(u64::from(flags / 64));
});
