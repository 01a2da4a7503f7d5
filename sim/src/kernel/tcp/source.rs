//! The source of a dial: its address, and the port that it holds.

use std::net::{IpAddr, SocketAddr};

use rustc_hash::FxHashMap;
use wireup_protocol::NetError;
use wireup_protocol::host::is_link_local;

use super::connection::{Address, Connection};
use crate::kernel::Finding;
use crate::kernel::notice::Invalid;
use crate::model::fabric::{Fabric, HostId, Protocol};

/// The checks that make `bind` or `connect` fail before anything is sent.
pub(super) fn choose(
    fabric: &Fabric,
    host: HostId,
    bound: Option<IpAddr>,
    target: SocketAddr,
) -> Result<IpAddr, (NetError, Finding)> {
    let to = target.ip();
    let own = &fabric.topology.machine(host).host;
    let invalid = |why| Err((NetError::InvalidArgument, Finding::Invalid(why)));
    match bound {
        Some(from) if own.holder_of(from).is_none() => {
            Err((NetError::AddressNotAvailable, Finding::Invalid(Invalid::ForeignSource)))
        }
        Some(from) if from.is_ipv4() != to.is_ipv4() => invalid(Invalid::MixedFamilies),
        Some(from) if is_link_local(to) && is_link_local(from) => Ok(from),
        _ if is_link_local(to) => invalid(Invalid::NoScope),
        _ => match fabric.source(host, Protocol::Tcp, bound, target) {
            Err((error, obstacle)) => Err((error, Finding::Stopped(obstacle))),
            Ok(from) if from.is_loopback() && own.holder_of(to).is_none() => {
                invalid(Invalid::LoopbackSource)
            }
            Ok(from) => Ok(from),
        },
    }
}

/// A bound socket holds its port for its source address; an unbound one only for one destination.
type PortPool = (HostId, IpAddr, Option<Address>);

/// The source ports in use. They are counted only on hosts with a limit.
#[derive(Clone, Default)]
pub(super) struct Ports(FxHashMap<PortPool, u32>);

fn pool(connection: &Connection) -> PortPool {
    (connection.ends[0].host, connection.from.ip, (!connection.is_bound).then_some(connection.to))
}

impl Ports {
    #[inline]
    pub(super) fn take(
        &mut self,
        fabric: &Fabric,
        dial: &Connection,
    ) -> Result<(), (NetError, Finding)> {
        let host = dial.ends[0].host;
        let Some(limit) = fabric.topology.machine(host).limits.ephemeral_ports else {
            return Ok(());
        };
        let in_use = self.0.entry(pool(dial)).or_default();
        if *in_use >= limit {
            let error =
                if dial.is_bound { NetError::AddressInUse } else { NetError::AddressNotAvailable };
            return Err((error, Finding::NoPort(host)));
        }
        *in_use += 1;
        Ok(())
    }

    #[inline]
    pub(super) fn release(&mut self, dial: &Connection) {
        if !self.0.is_empty() {
            self.0.entry(pool(dial)).and_modify(|in_use| *in_use -= 1);
        }
    }
}
