//! Captures of two hosts and a file of MCA parameters, for a scenario and for `explain`.
#![no_main]

mod common;
mod text;

use wireup_sim::Scenario;
use wireup_sim::explain::Question;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let names = ["a.txt", "b.txt", "mca.conf"];
    let folder = common::files(&names, input);
    let path = folder.join(names[0]);
    let host = format!("name = 'a'\nip_addr = {path:?}\nip_route = {path:?}");
    let _ = Scenario::parse(&format!("protocol.name = 'tcp'\n[[hosts]]\n{host}"));

    let mut question = Question::default();
    let is_filled = |path: &std::path::PathBuf| path.metadata().unwrap().len() > 0;
    question.paths = names.iter().map(|name| folder.join(name)).filter(is_filled).collect();
    // It is refused once everything has been read, and the simulation would take seconds.
    question.mca.push(("btl_tcp_links".to_owned(), "many".to_owned()));
    assert!(question.explain().is_err());
});
