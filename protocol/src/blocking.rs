//! Blocking reads, for profiles whose originals make them.

use std::collections::VecDeque;

use crate::{Input, Out, Output, StreamId};

/// A node that can be stuck in a read of one stream, deaf to everything else.
pub(crate) trait Blocking<T> {
    fn blocked_on(&self) -> Option<StreamId>;
    fn backlog(&mut self) -> &mut VecDeque<Input<T>>;
    fn react(&mut self, input: Input<T>, out: &mut Out<T>);

    /// Handles `input` unless the node is blocked, and then whatever had to wait.
    #[inline]
    fn react_or_defer(&mut self, input: Input<T>, out: &mut Out<T>) {
        if matches!(input, Input::Audit { hung: true }) && self.blocked_on().is_some() {
            return out
                .cause("blocked-in-hello")
                .warn(None, "it is blocked in the read of a hello that never arrives whole");
        }
        if self.backlog().is_empty() && self.blocked_on().is_none() {
            return self.react(input, out);
        }
        self.defer(input, out);
    }

    #[cold]
    fn defer(&mut self, input: Input<T>, out: &mut Out<T>) {
        self.backlog().push_back(input);
        loop {
            let blocked_on = self.blocked_on();
            let backlog = self.backlog();
            let next =
                backlog.iter().position(|i| blocked_on.is_none() || i.stream() == blocked_on);
            let Some(input) = next.and_then(|at| backlog.remove(at)) else { return };
            let before = out.outputs().len();
            self.react(input, out);
            for output in &out.outputs()[before..] {
                // The handle may be reused, and what waits for it is about its old connection.
                if let Output::Close { stream } = output {
                    self.backlog().retain(|input| input.stream() != Some(*stream));
                }
            }
        }
    }
}
