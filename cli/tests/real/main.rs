//! `wireup real` and `wireup replay`, on loopback and with no privileges.

#![cfg(target_os = "linux")]

mod launched;
mod local;
mod programs;
mod replay;
mod rig;
