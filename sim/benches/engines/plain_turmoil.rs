//! The mesh on `turmoil::Sim`.

#[path = "mesh.rs"]
mod mesh;

use std::time::Duration;

use tokio::spawn;
use tokio::time::sleep;
use turmoil::net::{TcpListener, TcpStream};

/// Its clock ticks in milliseconds, so the scenario's 1 to 10 us become 1 to 10 ticks.
pub(crate) fn run(size: u32, idle: Duration, seed: u64) {
    let mut sim = turmoil::Builder::new()
        .rng_seed(seed)
        .min_message_latency(Duration::from_millis(1))
        .max_message_latency(Duration::from_millis(10))
        .simulation_duration(idle + Duration::from_secs(10))
        .tcp_capacity(size as usize + 64)
        .build();
    for rank in 0..size {
        sim.client(mesh::address(rank).ip(), async move {
            mesh::play(rank, size, idle).await;
            Ok(())
        });
    }
    sim.run().unwrap();
}
