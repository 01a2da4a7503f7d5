//! The numbers in a program's outputs, which drivers rely on. In Rust, `Out` hands out the handles.

use std::collections::{BTreeMap, BTreeSet};

use wireup_protocol::{Completion, Input, Output, QpId, Rank};

/// Drivers keep tables that are indexed by handle.
const HANDLES: u32 = 1 << 20;
/// For one queue pair. Each may become an event.
const MOST_RECEIVES: u32 = 1 << 16;

pub(super) struct Rules {
    size: u32,
    open: BTreeSet<(&'static str, u32)>,
    receives: BTreeMap<QpId, u32>,
}

impl Rules {
    pub(super) fn new(size: u32) -> Self {
        Self { size, open: BTreeSet::new(), receives: BTreeMap::new() }
    }

    pub(super) fn note(&mut self, input: &Input<String>) {
        if let Input::Completion { qp, completion } = input
            && matches!(completion, Completion::Received(_) | Completion::ReceiveFailed(_))
        {
            self.receives.entry(*qp).and_modify(|posted| *posted = posted.saturating_sub(1));
        }
    }

    pub(super) fn check(&mut self, output: &Output<String>) -> Result<(), String> {
        if let Some(peer) = peer_of(output).filter(|peer| peer.0 >= self.size) {
            return Err(format!("there is no rank {peer}"));
        }
        match *output {
            Output::Dial { stream, .. } => self.open("stream", stream.0, true)?,
            Output::CmConnect { qp, .. } => self.open("qp", qp.0, true)?,
            Output::Bind { socket, .. } => self.open("socket", socket.0, false)?,
            Output::Listen { listener, .. } | Output::CmListen { listener, .. } => {
                self.open("listener", listener.0, false)?;
            }
            Output::Close { stream } => _ = self.open.remove(&("stream", stream.0)),
            Output::CloseListener { listener } => _ = self.open.remove(&("listener", listener.0)),
            Output::CloseQp { qp } | Output::CmReject { qp, .. } => {
                self.open.remove(&("qp", qp.0));
                self.receives.remove(&qp);
            }
            Output::PostReceives { qp, count, .. } => {
                let posted = self.receives.entry(qp).or_default();
                *posted = posted.saturating_add(count);
                if *posted > MOST_RECEIVES {
                    return Err(format!("qp {} has over {MOST_RECEIVES} receives posted", qp.0));
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn open(&mut self, kind: &'static str, number: u32, even: bool) -> Result<(), String> {
        if number >= HANDLES {
            Err(format!("{kind} {number} is not below {HANDLES}"))
        } else if even && number % 2 == 1 {
            Err(format!("{kind} {number} is odd, and odd numbers are for what is accepted"))
        } else if !self.open.insert((kind, number)) {
            Err(format!("{kind} {number} has not been closed"))
        } else {
            Ok(())
        }
    }
}

fn peer_of(output: &Output<String>) -> Option<Rank> {
    match *output {
        Output::Dial { peer, .. }
        | Output::CmConnect { peer, .. }
        | Output::LinkUp { peer, .. }
        | Output::PeerRestarted { peer }
        | Output::Get { rank: peer }
        | Output::Deliver { peer, .. } => Some(peer),
        Output::Failed { peer, .. } | Output::Warn { peer, .. } => peer,
        _ => None,
    }
}
