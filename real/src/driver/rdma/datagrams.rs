//! An unreliable-datagram queue pair, addressed as a socket is.
//!
//! Each datagram begins with its sender's IP address, in 16 bytes, since on InfiniBand nothing else
//! would carry that.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::task::Context;

use wireup_protocol::{Bytes, DatagramAddr};
use wireup_verbs::{AddressHandle, Channel, Completion, EventKind, Id, IdKey, QueuePair, Service};

const RECEIVES: u32 = 1024;
const NETWORK_HEADER: usize = 40;
/// Any more that cannot go at once are lost, as they could be anywhere on their way.
const MOST_WAITING: usize = 4096;

/// A datagram with the number of the queue pair that it is for.
type Addressed = (u32, Vec<u8>);

pub(super) struct Datagrams {
    queues: QueuePair,
    channel: Channel,
    ip: IpAddr,
    mtu: usize,
    routes: BTreeMap<IpAddr, Rc<AddressHandle>>,
    resolving: BTreeMap<IpAddr, (Id, Vec<Addressed>)>,
    /// Those that have a route, and wait for room in the queue.
    waiting: VecDeque<(Rc<AddressHandle>, Addressed)>,
}

impl Datagrams {
    pub(super) fn open(channel: Channel, ip: IpAddr) -> io::Result<Self> {
        let id = Id::bound(&channel, Service::Datagram, SocketAddr::new(ip, 0))?;
        let (device, mut queues) =
            (id.device()?, QueuePair::new(&id, Service::Datagram, RECEIVES)?);
        let size = (NETWORK_HEADER + device.mtu) as u32;
        queues.post_receives(RECEIVES.min(device.deepest_queue), size)?;
        let (routes, resolving, waiting) = (BTreeMap::new(), BTreeMap::new(), VecDeque::new());
        Ok(Self { queues, channel, ip, mtu: device.mtu, routes, resolving, waiting })
    }

    pub(super) fn address(&self) -> DatagramAddr {
        DatagramAddr { ip: self.ip, port: self.queues.number() }
    }

    pub(super) fn send(&mut self, to: DatagramAddr, bytes: &[u8]) -> io::Result<()> {
        let sender = match self.ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let datagram = [&sender.octets(), bytes].concat();
        // One that is too long would be an error, and stop the queue pair.
        if datagram.len() > self.mtu || self.waiting.len() >= MOST_WAITING {
            return Ok(());
        }
        if let Some(route) = self.routes.get(&to.ip) {
            self.waiting.push_back((Rc::clone(route), (to.port, datagram)));
            return self.send_waiting();
        }
        if !self.resolving.contains_key(&to.ip) {
            let id = Id::bound(&self.channel, Service::Datagram, SocketAddr::new(self.ip, 0))?;
            id.resolve_address(SocketAddr::new(to.ip, 0))?;
            self.resolving.insert(to.ip, (id, Vec::new()));
        }
        if let Some((_, held)) =
            self.resolving.get_mut(&to.ip).filter(|(_, held)| held.len() < MOST_WAITING)
        {
            held.push((to.port, datagram));
        }
        Ok(())
    }

    pub(super) fn awaits(&self, key: IdKey) -> bool {
        self.resolving.values().any(|(id, _)| id.key() == key)
    }

    /// After a failure the next datagram for that address starts again.
    pub(super) fn hear(&mut self, key: IdKey, event: &EventKind) -> io::Result<()> {
        let ip = self.resolving.iter().find(|(_, (id, _))| id.key() == key).map(|(&ip, _)| ip);
        let Some((ip, (id, held))) = ip.and_then(|ip| self.resolving.remove_entry(&ip)) else {
            return Ok(());
        };
        match event {
            EventKind::AddressResolved => {
                id.resolve_route()?;
                self.resolving.insert(ip, (id, held));
            }
            EventKind::RouteResolved => {
                let route = self.queues.address_of(&id)?;
                let routed = |datagram| (Rc::clone(&route), datagram);
                self.waiting.extend(held.into_iter().map(routed));
                self.routes.insert(ip, route);
            }
            _ => {}
        }
        self.send_waiting()
    }

    /// The next datagram, if there is one.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
    ) -> io::Result<Option<(DatagramAddr, Bytes)>> {
        while let Some(completion) = self.queues.next_completion(cx) {
            // Any error but a shortage of memory only loses a datagram.
            let Completion::Received { bytes, from } = completion else {
                match self.send_waiting() {
                    Err(error) if super::is_shortage(&error) => return Err(error),
                    _ => continue,
                }
            };
            self.queues.post_receives(1, (NETWORK_HEADER + self.mtu) as u32)?;
            let body = bytes.get(NETWORK_HEADER..).and_then(<[u8]>::split_first_chunk::<16>);
            if let Some((&sender, payload)) = body {
                let from = DatagramAddr { ip: IpAddr::from(sender).to_canonical(), port: from };
                return Ok(Some((from, Bytes::copy_from_slice(payload))));
            }
        }
        Ok(None)
    }

    fn send_waiting(&mut self) -> io::Result<()> {
        while self.queues.can_send()
            && let Some((route, (number, datagram))) = self.waiting.pop_front()
        {
            self.queues.post_send(&datagram, Some((route, number)))?;
        }
        Ok(())
    }
}
