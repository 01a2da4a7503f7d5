//! The lines that a program prints, through their reader, into the simulator.
#![no_main]
#![allow(dead_code, reason = "no line is sent to the program")]

mod common;
mod text;
#[path = "../../sim/src/external/wire.rs"]
mod wire;

use wireup_protocol::{Boot, Input, Node, Out, Reason};
use wireup_sim::Engine;

/// The real one needs a child process.
mod finding {
    pub const JUNK: &str = "";

    pub struct Finding;

    impl Finding {
        pub fn new<T>(_: &str, _: T) -> Self {
            Self
        }

        pub fn with<T>(self, _: &str, _: T) -> Self {
            self
        }
    }
}

/// Answers each event with its next line, whose `step` must be 0.
struct Reciter {
    lines: std::vec::IntoIter<String>,
}

impl Reciter {
    fn answer(&mut self, out: &mut Out<String>) {
        let Some(line) = self.lines.next() else { return };
        match wire::answer(line.as_bytes(), 0) {
            Ok(answer) => out.outputs().extend(answer.outputs),
            Err(_) => out.fail(None, Reason::Crashed, String::new()),
        }
    }
}

impl Node for Reciter {
    /// A form feed divides the lines of the two ranks.
    type Config = String;
    type Timer = String;

    fn start(text: &String, boot: &Boot, out: &mut Out<String>) -> Self {
        let own = text.split('\x0c').cycle().nth(boot.rank.index()).unwrap();
        let lines = own.lines().map(str::to_owned).collect::<Vec<_>>().into_iter();
        let mut node = Self { lines };
        node.answer(out);
        node
    }

    fn handle(&mut self, _: Input<String>, out: &mut Out<String>) {
        self.answer(out);
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    thread_local!(static SCENARIO: wireup_sim::Scenario = common::two_hosts("tcp").build().unwrap());
    let first = text.lines().next().unwrap_or_default().as_bytes();
    let _ = (wire::format_of(first), wire::greeting(first));
    let engine = if text.len() % 2 == 0 { Engine::Fast } else { Engine::Turmoil };
    SCENARIO.with(Clone::clone).with_engine(engine).with_node::<Reciter>(text.to_owned()).run(0);
});
