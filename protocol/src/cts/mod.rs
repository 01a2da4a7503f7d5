//! A reliable queue pair made safe to send on, as Open MPI's `openib` does it.
//!
//! A send that finds no posted receive is fatal. The clear-to-send [`Handshake`] keeps the first
//! send from that, and [`Credits`] keep all later ones from it.

mod channel;
mod credits;
mod device;
mod handshake;
mod queue;

pub(crate) use channel::{Channel, Event, Style};
pub use credits::{Credits, Grant, Overdrawn};
pub use device::DeviceFilter;
pub(crate) use device::{Device, devices};
pub use handshake::{Handshake, Step};
pub use queue::{BadQueue, Queue};
