//! What a host's firewall and NAT do to a packet, with the rules that faults have inserted.

use std::net::IpAddr;

use wireup_protocol::host::Query;

use super::firewall::{Action, Hook, Pass, Passing, RuleId};
use super::obstacle::{Blocker, Obstacle};
use super::{Fabric, HostId, Nic, Packet, Protocol, State};
use crate::model::faults::Condition;

/// A rule that is not understood, and that may stop or divert a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DoubtfulRule {
    pub(crate) host: HostId,
    pub(crate) rule: RuleId,
}

/// A packet on its way through the hosts' hooks.
pub(super) struct Transit {
    /// With its source as the last NAT left it.
    pub(super) packet: Packet,
    pub(super) doubt: Option<DoubtfulRule>,
    /// Whether a rule that is not understood may have changed it, as by a mark or a new destination.
    pub(super) is_changed: bool,
}

impl Fabric<'_> {
    /// Why what the packets so far did may not be what they would really do.
    pub(crate) fn doubt(&self) -> Option<String> {
        let DoubtfulRule { host, rule } = *self.doubt.get()?;
        let machine = self.topology.machine(host);
        Some(format!(
            "the job's packets met {} on {}, which is not understood and may stop them",
            machine.firewall.describe(rule),
            machine.host.name
        ))
    }

    /// Takes a packet through a hook. `nic` is where it came in, or for the last two hooks where
    /// it goes out. `other` is the other of the two, for a packet that is forwarded.
    #[inline]
    pub(super) fn filter(
        &self,
        transit: &mut Transit,
        hook: Hook,
        nic: Nic,
        other: Option<Nic>,
    ) -> Result<(), Obstacle> {
        let machine = self.topology.machine(nic.host);
        let other = other.map(Nic::index);
        let (came_in, goes_out) = match hook {
            Hook::Prerouting | Hook::Input | Hook::Forward => (Some(nic.index()), other),
            Hook::Output | Hook::Postrouting => (other, Some(nic.index())),
        };
        let packet = transit.packet;
        let at = Passing { host: &machine.host, packet: &packet, came_in, goes_out };
        match hook {
            Hook::Prerouting => self.inserted_rules(nic, &at)?,
            Hook::Postrouting => self.inserted_nat(nic, &mut transit.packet),
            _ => {}
        }
        if machine.firewall.is_empty() || transit.is_changed {
            return Ok(());
        }
        let mut judge = |nat, at: &Passing| {
            let Pass { doubt, is_changed, source_nat } =
                machine.firewall.judge(hook, nat, at).map_err(|stop| Obstacle::Firewall {
                    nic,
                    hook,
                    by: Blocker::Rule(stop.by),
                    rejection: stop.rejection,
                })?;
            let doubt = doubt.map(|rule| DoubtfulRule { host: nic.host, rule });
            transit.doubt = transit.doubt.or(doubt);
            transit.is_changed |= is_changed;
            Ok(source_nat)
        };
        judge(false, &at)?;
        if meets_nat(&packet) {
            // Linux remembers what became of the first packet. Asking again gives the same.
            let first = Packet { state: State::New, ..packet };
            let source_nat = judge(true, &Passing { packet: &first, ..at })?;
            if let Some(source) = source_nat.and_then(|to| to.or(self.masquerade(nic, &packet))) {
                transit.packet.from.set_ip(source);
            }
        }
        Ok(())
    }

    /// The rules of `firewall` faults, which come before all of the host's own.
    fn inserted_rules(&self, nic: Nic, at: &Passing) -> Result<(), Obstacle> {
        for &(fault, condition) in &self.conditions {
            if let Condition::Firewall(on, rule) = condition
                && on.contains(nic)
                && rule.applies(at) == Some(true)
            {
                let rejection = match rule.action {
                    Action::Reject(rejection) => Some(rejection),
                    Action::Drop => None,
                    action => unreachable!("a fault drops or rejects, and cannot {action:?}"),
                };
                let by = Blocker::Fault(fault);
                return Err(Obstacle::Firewall { nic, hook: Hook::Prerouting, by, rejection });
            }
        }
        Ok(())
    }

    fn inserted_nat(&self, nic: Nic, packet: &mut Packet) {
        let source = self.conditions().find_map(|condition| match condition {
            Condition::Nat(on, source) if source.is_ipv4() == packet.to.is_ipv4() => {
                on.contains(nic).then_some(*source)
            }
            _ => None,
        });
        let leaves = || self.topology.holder_on(nic.host, packet.to.ip()).is_none();
        if let Some(source) = source.filter(|_| meets_nat(packet) && leaves()) {
            packet.from.set_ip(source);
        }
    }

    /// The address that a masquerade takes: one of the outgoing interface.
    fn masquerade(&self, nic: Nic, packet: &Packet) -> Option<IpAddr> {
        let interface = self.topology.interface(nic);
        let usual = self.topology.machine(nic.host).host.source(&Query::to(packet.to.ip())).ok();
        let mut own = interface.nets().map(|net| net.addr());
        usual
            .filter(|&usual| interface.holds(usual))
            .or_else(|| own.find(|own| own.is_ipv4() == packet.to.is_ipv4()))
    }
}

/// NAT is modelled for TCP only.
fn meets_nat(packet: &Packet) -> bool {
    packet.protocol == Protocol::Tcp && matches!(packet.state, State::New | State::Translated)
}
