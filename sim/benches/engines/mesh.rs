//! One rank of the mesh, over any tokio-like sockets. The madsim package includes this file too.
//!
//! The parent module supplies `TcpListener`, `TcpStream`, `spawn` and `sleep`.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{TcpListener, TcpStream, sleep, spawn};

const PORT: u16 = 7000;

pub(crate) fn address(rank: u32) -> SocketAddr {
    (Ipv4Addr::from_bits(0x0a00_0001 + rank), PORT).into()
}

/// Dials every other rank, sends its own and reads one byte. The higher rank's dial survives.
pub(crate) async fn play(rank: u32, size: u32, idle: Duration) -> Vec<TcpStream> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).await.unwrap();
    // Every rank listens before any dials.
    sleep(idle + Duration::from_millis(1)).await;
    let dial = |peer| async move {
        let mut stream = TcpStream::connect(address(peer)).await.unwrap();
        stream.write_u32(rank).await.unwrap();
        stream.flush().await.unwrap();
        (stream.read_u8().await.unwrap() == b'A').then_some(stream)
    };
    let mut tasks: Vec<_> = (0..size).filter(|&peer| peer != rank).map(dial).map(spawn).collect();
    for _ in 1..size {
        let (mut stream, _) = listener.accept().await.unwrap();
        tasks.push(spawn(async move {
            let survives = stream.read_u32().await.unwrap() > rank;
            stream.write_u8(if survives { b'A' } else { b'R' }).await.unwrap();
            stream.flush().await.unwrap();
            survives.then_some(stream)
        }));
    }
    let mut links = Vec::new();
    for task in tasks {
        links.extend(task.await.unwrap());
    }
    assert_eq!(links.len() as u32, size - 1);
    links
}
