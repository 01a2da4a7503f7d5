//! Ranks as hosts of a [`turmoil::Sim`], on the very driver that runs on clusters.
//!
//! ```
//! use wireup_protocol::Shared;
//! use wireup_protocol::builtin::{Builtin, Profile, Settings};
//! use wireup_protocol::job::{Order, Pattern, Workload};
//! use wireup_real::{Job, turmoil::add_job};
//!
//! let settings = Shared::new(Settings::new(Profile::find("tcp", "robust")?));
//! let workload = Shared::new(Workload::new(3, Pattern::AllToAll, Order::AtOnce, vec![8]));
//! let mut sim = turmoil::Builder::new().build();
//! let result = add_job(&mut sim, Job::<Builtin>::new(settings, workload), &["a", "b", "c"]);
//! sim.run()?;
//! assert_eq!(result.get().map(|result| result.run.link_count), Some(3));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `turmoil::Sim` never repeats a lost segment, so use its `hold` and `release`, not `partition`.

use std::cell::{Cell, OnceCell};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;

use ::turmoil::Sim;
use ::turmoil::net::{TcpListener, TcpStream, UdpSocket};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::mpsc::unbounded_channel;
use wireup_protocol::host::{Host, Interface, IpNet};
use wireup_protocol::{Boot, JobKey, Node, Rank, Shared};

use crate::clock::{Clock, nanos};
use crate::control::{self, Event};
use crate::coordinator::Coordinator;
use crate::driver::{self, Surroundings};
use crate::net::{Datagrams, Dialling, Listener, Net};
use crate::record::Log;
use crate::{Job, RealResult};

/// The client that holds the verdict. `Sim::run` returns when it has one.
const COORDINATOR: &str = "wireup-coordinator";
const FIXED_PORT: u16 = 7000;

/// Adds a host for each rank, under the given names, and returns the place where the result will be.
///
/// A host that is bounced starts its rank again as a new incarnation. Address exchange does not
/// pass through the simulated network.
///
/// # Panics
///
/// If the number of names is not the size of the job's workload.
pub fn add_job<N: Node + 'static>(
    sim: &mut Sim<'_>,
    job: Job<N>,
    hosts: &[&str],
) -> Rc<OnceCell<RealResult>> {
    assert_eq!(hosts.len(), job.workload.size() as usize, "give one host for each rank");
    let (events, inbox) = unbounded_channel();
    let (rules, job, result) = (job.rules(), Rc::new(job), Rc::new(OnceCell::new()));
    for (rank, &name) in (0..).map(Rank).zip(hosts) {
        let ip = sim.lookup(name);
        let interface = Interface::new("eth0", IpNet::new(ip, if ip.is_ipv4() { 16 } else { 64 }));
        let host = Shared::new(Host::new(name, vec![interface]));
        let (job, events, starts) = (Rc::clone(&job), events.clone(), Cell::new(0));
        sim.host(name, move || {
            let mut boot = Boot::new(rank, job.workload.size(), host.clone());
            boot.incarnation = starts.replace(starts.get() + 1);
            let (uplink, downlink) = control::link();
            let _ = events.send(Event::Admitted(rank, downlink));
            let job = Rc::clone(&job);
            async move {
                let mut count = u128::from(rank.0) << 96 | u128::from(boot.incarnation) << 64;
                let nonces = Box::new(move || {
                    count += 1;
                    count.to_be_bytes()
                });
                let (net, key, log) = (Simulated(ip), JobKey::new(&[0; 32]), Log::default());
                let clock = Clock::starting_at(nanos(::turmoil::sim_elapsed().unwrap_or_default()));
                let fixed_address = Some(SocketAddr::new(ip, FIXED_PORT));
                driver::run(
                    &job,
                    Surroundings { net, boot, fixed_address, key, nonces, clock, log, uplink },
                )
                .await;
                Ok(())
            }
        });
    }
    let place = Rc::clone(&result);
    sim.client(COORDINATOR, async move {
        let verdict = Coordinator::new(rules, 0, None).run(inbox).await;
        place.get_or_init(|| verdict);
        Ok(())
    });
    result
}

/// A host of the simulation, which has one address.
struct Simulated(IpAddr);

impl Simulated {
    fn everywhere(&self, port: u16) -> SocketAddr {
        SocketAddr::new(
            if self.0.is_ipv4() {
                Ipv4Addr::UNSPECIFIED.into()
            } else {
                Ipv6Addr::UNSPECIFIED.into()
            },
            port,
        )
    }
}

/// turmoil's binds are `async` only in name.
fn at_once<T>(bind: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    bind.now_or_never().unwrap_or(Err(io::ErrorKind::WouldBlock.into()))
}

impl Net for Simulated {
    type Stream = TcpStream;

    fn listen(
        &self,
        _ip: Option<IpAddr>,
        port: u16,
        _backlog: u32,
    ) -> io::Result<Listener<TcpStream>> {
        let listener = at_once(TcpListener::bind(self.everywhere(port)))?;
        let local = SocketAddr::new(self.0, listener.local_addr()?.port());
        let incoming = stream::unfold(listener, move |listener| async move {
            let accepted = listener.accept().await.map(|(stream, remote)| (stream, local, remote));
            Some((accepted, listener))
        });
        Ok(Listener { port: local.port(), incoming: incoming.boxed_local() })
    }

    fn dial(&self, to: SocketAddr, _from: Option<IpAddr>) -> io::Result<Dialling<TcpStream>> {
        let connected = async move {
            let stream = TcpStream::connect(to).await?;
            let local = stream.local_addr()?;
            Ok((stream, local))
        };
        Ok(connected.boxed_local())
    }

    fn bind(&self, _ip: IpAddr, port: u16) -> io::Result<Datagrams> {
        let socket = Rc::new(at_once(UdpSocket::bind(self.everywhere(port)))?);
        let (port, sender) = (socket.local_addr()?.port(), Rc::clone(&socket));
        let incoming =
            stream::unfold((socket, vec![0; 1 << 16]), |(socket, mut buffer)| async move {
                let (len, from) = socket.recv_from(&mut buffer).await.ok()?;
                Some(((Bytes::copy_from_slice(&buffer[..len]), from), (socket, buffer)))
            });
        Ok(Datagrams {
            port,
            send: Box::new(move |bytes, to| _ = sender.try_send_to(bytes, to)),
            incoming: incoming.boxed_local(),
        })
    }
}
