//! Watching a run from outside, whatever its protocol and driver.

use std::fmt::Debug;
use std::time::Duration;

use crate::{Input, Output, Rank};

/// Is told each event and its time. Only differences between times mean anything.
pub type Observer<'o> = dyn FnMut(Duration, Event<'_>) + 'o;

/// Something that happened in a run. A timer's name is whatever the node's own type prints.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A rank starts, or starts again after a crash.
    Start(Rank),
    /// A rank's node is told something.
    Input(Rank, Input<&'a dyn Debug>),
    /// The next input accepts a connection that this rank really dialled. Only a simulation can tell.
    DialledBy(Rank),
    /// A node asks for something, or reports it.
    Output(Rank, Output<&'a dyn Debug>),
    /// The fault with this index comes into force.
    FaultStarts(usize),
    /// It is lifted.
    FaultEnds(usize),
}

impl<'a> Event<'a> {
    /// An input to a node of any type.
    pub fn input<T: Clone + Debug>(rank: Rank, input: &'a Input<T>) -> Self {
        let name: &dyn Debug = if let Input::Fired(timer) = input { timer } else { &() };
        Self::Input(rank, input.clone().map_timer(|_| name))
    }

    /// An output of a node of any type.
    pub fn output<T: Clone + Debug>(rank: Rank, output: &'a Output<T>) -> Self {
        let name: &dyn Debug = match output {
            Output::SetTimer { timer, .. } | Output::CancelTimer { timer } => timer,
            _ => &(),
        };
        Self::Output(rank, output.clone().map_timer(|_| name))
    }
}
