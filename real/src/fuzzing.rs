//! A way in for `fuzz/`, which only its builds have.

use std::time::Duration;

use wireup_protocol::job::{Expect, Order, Pattern, Workload};
use wireup_protocol::{Rank, Shared};

use crate::control::{self, Down, Event, Up};
use crate::coordinator::Coordinator;
use crate::job::Rules;

/// Gives the coordinator of two ranks the messages in `input`, each after a byte that says whose it
/// is. Then both ranks go away.
pub fn coordinate(mut input: &[u8]) {
    let _ = postcard::from_bytes::<Down>(input);
    let order = if input.len().is_multiple_of(2) { Order::AtOnce } else { Order::InTurn };
    let rules = Rules {
        workload: Shared::new(Workload::new(2, Pattern::AllToAll, order, vec![8])),
        expect: Expect::default(),
        time_limit: Duration::from_secs(1),
        deadline: Duration::from_secs(1),
        join_within: Duration::from_secs(1),
        links_per_rail: 1,
        drops_datagrams: false,
        slows_accepts: false,
    };
    let (events, inbox) = tokio::sync::mpsc::unbounded_channel();
    let uplinks = [0, 1].map(|rank| {
        let (uplink, downlink) = control::link();
        let _ = events.send(Event::Admitted(Rank(rank), downlink));
        uplink
    });
    while let Ok(((rank, message), rest)) = postcard::take_from_bytes::<(u8, Up)>(input) {
        let _ = uplinks[usize::from(rank % 2)].up.send(message);
        input = rest;
    }
    for rank in [0, 1] {
        let _ = events.send(Event::Gone(Rank(rank), String::new()));
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    runtime
        .expect("a runtime")
        .block_on(async { Coordinator::new(rules, 0, None).run(inbox).await });
}
