//! A job's log, given to `explain` alone.
#![no_main]

mod common;
mod text;

use wireup_sim::explain::{Answer, Question};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut question = Question::default();
    question.paths.push(common::files(&["job.log"], input).join("job.log"));
    // Should it pass for a capture, this is refused before a simulation that would take seconds.
    question.mca.push(("btl_tcp_links".to_owned(), "many".to_owned()));
    if let Ok(Answer::LogsAlone(alone)) = question.answer() {
        assert!(alone.logs.iter().all(|logged| (1..=input.len()).contains(&logged.line)));
    }
});
