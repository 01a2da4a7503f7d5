//! The mesh on madsim. The `engines` benchmark builds and runs it.

#[path = "../../engines/measure.rs"]
mod measure;
#[path = "../../engines/mesh.rs"]
mod mesh;

use std::time::Duration;

use madsim::net::{TcpListener, TcpStream};
use madsim::runtime::Runtime;
use madsim::task::spawn;
use madsim::time::sleep;

fn run(size: u32, idle: Duration, seed: u64) {
    let mut config = madsim::Config::default();
    config.net.send_latency = Duration::from_micros(1)..Duration::from_micros(10);
    let runtime = Runtime::with_seed_and_config(seed, config);
    let start = |rank| {
        let node = runtime.create_node().ip(mesh::address(rank).ip()).build();
        node.spawn(mesh::play(rank, size, idle))
    };
    let ranks: Vec<_> = (0..size).map(start).collect();
    runtime.block_on(async {
        for rank in ranks {
            rank.await.unwrap();
        }
    });
}

fn main() {
    let number = |nth| std::env::args().nth(nth).unwrap().parse::<u32>().unwrap();
    let (size, idle) = (number(2), Duration::from_secs(number(3).into()));
    measure::measure(|seed| run(size, idle, seed));
}
