//! The commands for a first run, and what every command does with odd input and failing output.

#![cfg(target_os = "linux")]

mod changes;
mod findings;
mod first_run;
mod folder;
mod forms;
mod limits;
mod output;
mod stored;
