//! Writing one rank's log.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use serde::Serialize;
use wireup_protocol::job::Turn;
use wireup_protocol::{Boot, Input, Output, Rank, Shared};

use super::{FORMAT, Line, log_file, summarise};
use crate::clock::Stamp;
use crate::control::Ending;

/// Each line goes to the kernel as it is made, so a kill loses at most the one being written.
#[derive(Default)]
pub(crate) struct Log {
    file: Option<File>,
    error: Option<io::Error>,
    rank: u32,
    started: Stamp,
    last_stamp: Stamp,
}

impl Log {
    pub(crate) fn create(folder: &Path, rank: Rank) -> Self {
        match std::fs::create_dir_all(folder).and_then(|()| File::create(log_file(folder, rank))) {
            Ok(file) => Self { file: Some(file), ..Self::default() },
            Err(error) => Self { error: Some(error), ..Self::default() },
        }
    }

    pub(crate) fn start(&mut self, at: Stamp, boot: &Boot) {
        (self.rank, self.started, self.last_stamp) = (boot.rank.0, at, at);
        self.write(|| {
            let (mut boot, shares_addresses) = (boot.clone(), boot.rank != Rank(0));
            if shares_addresses {
                boot.fixed_addresses = Shared::default();
            }
            Line::<()>::Start { format: FORMAT, at, boot, shares_addresses }
        });
    }

    pub(crate) fn input<T: Serialize>(&mut self, at: Stamp, input: &Input<T>) {
        self.last_stamp = at;
        self.show("input", input, input.is_notable());
        self.write(|| Line::Input { at, input });
    }

    pub(crate) fn outputs<T: Serialize>(&mut self, outputs: &[Output<T>]) {
        outputs.iter().for_each(|output| self.show("output", output, output.is_notable()));
        self.write(|| Line::<()>::Outputs(outputs.iter().map(summarise).collect()));
    }

    pub(crate) fn turn(&mut self, at: Stamp, turn: Turn) {
        self.write(|| Line::<()>::Turn { at, turn });
    }

    pub(crate) fn phase(&mut self, at: Stamp) {
        self.write(|| Line::<()>::Phase { at });
    }

    pub(crate) fn end(&mut self, at: Stamp, ending: Ending) {
        self.write(|| Line::<()>::End { at, ending });
    }

    /// Outputs take the time of their input, so that a replay gives them the same.
    pub(crate) fn last_stamp(&self) -> Stamp {
        self.last_stamp
    }

    pub(crate) fn take_error(&mut self) -> Option<io::Error> {
        self.error.take()
    }

    fn show(&self, kind: &str, event: &impl Serialize, notable: bool) {
        if notable {
            tracing::info!(time = ?self.elapsed(), rank = self.rank, "{kind} {}", summarise(event));
        } else {
            tracing::debug!(time = ?self.elapsed(), rank = self.rank, "{kind} {}", summarise(event));
        }
    }

    fn elapsed(&self) -> std::time::Duration {
        std::time::Duration::from_nanos(self.last_stamp.saturating_sub(self.started))
    }

    fn write<I: Serialize>(&mut self, line: impl FnOnce() -> Line<I>) {
        let Some(file) = &mut self.file else { return };
        let written = serde_json::to_vec(&line()).map_err(io::Error::from).and_then(|mut bytes| {
            bytes.push(b'\n');
            file.write_all(&bytes)
        });
        if let Err(error) = written {
            (self.file, self.error) = (None, Some(error));
        }
    }
}
