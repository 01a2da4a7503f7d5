//! Rank 0 asks rank 1 until it answers. The profile names its bug.

use std::net::SocketAddr;
use std::time::Duration;

use wireup_protocol::{Boot, DatagramAddr, Input, Link, Node, Out, Rank, SocketId, Transport};

use crate::{address_on, own_address};

#[derive(Clone, Hash)]
pub(crate) struct Datagrams {
    bug: String,
    peer: Rank,
    socket: SocketId,
}

impl Node for Datagrams {
    type Config = String;
    type Timer = ();

    fn start(bug: &String, boot: &Boot, out: &mut Out<()>) -> Self {
        Self {
            bug: bug.clone(),
            peer: Rank(1 - boot.rank.0),
            socket: out.bind(own_address(boot), false),
        }
    }

    fn handle(&mut self, input: Input<()>, out: &mut Out<()>) {
        let socket = self.socket;
        match input {
            Input::DatagramBound { address: Ok(DatagramAddr { ip, port }), .. } => {
                out.put(SocketAddr::new(ip, port as u16).to_string());
                out.fence();
            }
            Input::Fenced => out.ready(),
            Input::Connect { .. } | Input::Fired(()) => out.get(self.peer),
            Input::Got { card, .. } => {
                let to = DatagramAddr {
                    ip: address_on(&card).ip(),
                    port: address_on(&card).port().into(),
                };
                out.send_to(socket, to, &b"?"[..]);
                match &*self.bug {
                    "asks-once" => {}
                    "takes-sending-for-success" => {
                        out.link_up(self.peer, Link::Datagram { socket, to }, Transport::Psm)
                    }
                    _ => out.set_timer((), Duration::from_secs(1)),
                }
            }
            Input::Datagram { .. } if self.bug == "never-answers" => {}
            Input::Datagram { from: to, bytes, .. } => {
                out.cancel_timer(());
                out.link_up(self.peer, Link::Datagram { socket, to }, Transport::Psm);
                if bytes == "?" {
                    out.send_to(socket, to, &b"!"[..]);
                }
            }
            _ => {}
        }
    }
}
