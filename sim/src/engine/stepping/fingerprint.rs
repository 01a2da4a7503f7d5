//! A number for a state, which is the same for states that have the same futures.
//!
//! It leaves out the clock, the dice, the notes, and the slots that things happen to occupy.

use std::hash::{Hash, Hasher};
use std::mem::discriminant;

use wireup_protocol::Node;

use super::Allowance;
use super::view::View;
use crate::digest::Fingerprint;
use crate::engine::World;
use crate::engine::process::{Life, Process};
use crate::kernel::Event;

pub(super) fn of<N: Node + Hash>(view: View<N>, left: Allowance) -> u64 {
    let World { site, ranks, strangers, notes: _, last_activity: _ } = view.0;
    let state = &mut Fingerprint::default();
    let rosters = &site.kernel.rosters();
    let hash_event = |event: &Event, state: &mut Fingerprint| {
        site.kernel.hash_event(event, rosters, state);
        view.alarm(event).hash(state);
    };
    (left, ranks.verdict(), ranks.exchange(), ranks.livelock().is_some(), strangers).hash(state);
    // A limit that the scenario sets is meant to be near, and then it matters how much is left.
    site.model.given_time_limit.map(|_| site.now()).hash(state);
    site.faults.hash(site.now(), state);
    site.kernel.hash_tables(rosters, state);
    for process in ranks.processes() {
        // Its timers are hashed as events.
        let Process {
            life,
            client,
            incarnation,
            pauses,
            deferred,
            // Lookups take no time here.
            blocked: _,
            killed_by: _,
            timers: _,
            inputs_handled: _,
        } = process;
        (discriminant(life), client, incarnation, pauses).hash(state);
        if let Life::Running(host) = life {
            host.hash(state);
        }
        deferred
            .iter()
            .filter(|event| !view.is_void(event))
            .for_each(|event| hash_event(event, state));
    }
    // A sum, since the order of the agenda means nothing.
    let own = &mut Fingerprint::default();
    let events = view.agenda().iter().map(|(due, event)| {
        own.clear();
        due.saturating_sub(site.now()).hash(own);
        hash_event(event, own);
        own.finish()
    });
    state.write_u64(events.fold(0, u64::wrapping_add));
    state.finish()
}
