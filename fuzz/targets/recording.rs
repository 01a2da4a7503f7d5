//! The files of a recording of two ranks.
#![no_main]

mod common;
mod text;

use std::num::NonZeroU32;

use wireup_protocol::Shared;
use wireup_real::{Job, Recording};
use wireup_sim::{AnyNode, JobFile};

fn replay(input: &[u8]) -> Option<()> {
    let folder = common::files(&["job.json", "rank-0.jsonl", "rank-1.jsonl"], input);
    let recording = Recording::open(&folder).ok()?;
    let size = NonZeroU32::new(recording.size()).filter(|size| size.get() <= 4)?;
    let text = Some(recording.description()).filter(|text| common::is_small(text))?;
    let file = JobFile::parse(text).and_then(JobFile::on_loopback).ok()?;
    let job = Job::<AnyNode>::new(file.config(), Shared::new(file.workload(size).ok()?));
    recording.replay(&job).ok().map(drop)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    replay(input);
});
