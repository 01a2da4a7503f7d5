//! A line on stderr that says how far long work has got.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use crate::output::eprint;
use crate::signals::{is_interrupted, on_interrupt};

/// Where stderr is no terminal, progress is a line this often.
const LOG_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct ProgressLine {
    spinner: ProgressBar,
    logged_at: Instant,
}

impl ProgressLine {
    pub(crate) fn new() -> Self {
        on_interrupt();
        Self::for_work_that_a_signal_ends()
    }

    pub(crate) fn for_work_that_a_signal_ends() -> Self {
        Self { spinner: ProgressBar::new_spinner(), logged_at: Instant::now() }
    }

    /// Breaks once the command has been interrupted.
    pub(crate) fn show(&mut self, line: String) -> ControlFlow<()> {
        if !self.spinner.is_hidden() {
            self.spinner.set_message(line);
        } else if self.logged_at.elapsed() >= LOG_EVERY {
            eprint(&(line + "\n"));
            self.logged_at = Instant::now();
        }
        if is_interrupted() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl Drop for ProgressLine {
    fn drop(&mut self) {
        self.spinner.finish_and_clear();
    }
}
