//! A scenario file as it is written. `docs/scenarios.md` describes every key.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::num::{NonZeroU32, NonZeroUsize};

use serde::de::{self, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize};
use wireup_protocol::host::RdmaKind;
use wireup_protocol::job::{Order, Outcome};
use wireup_protocol::psm::{AvKind, Reporting};

use super::Engine;
use super::units::{Size, Span};

pub(crate) const FORMAT: u32 = 1;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Spec {
    pub(crate) format: Option<u32>,
    pub(crate) description: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) seed: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) engine: Engine,
    pub(crate) time_limit: Option<Span>,
    pub(crate) protocol: ProtocolSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) workload: WorkloadSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) network: NetworkSpec,
    #[serde(default)]
    pub(crate) hosts: Vec<HostSpec>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) faults: Vec<FaultSpec>,
    pub(crate) chaos: Option<ChaosSpec>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) expect: ExpectSpec,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProtocolSpec {
    pub(crate) name: String,
    pub(crate) profile: Option<String>,
    pub(crate) backlog: Option<u32>,
    pub(crate) deadline: Option<Span>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) mca: BTreeMap<String, toml::Value>,
    pub(crate) psm: Option<PsmSpec>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PsmSpec {
    pub(crate) timeout: Option<Span>,
    pub(crate) window: Option<NonZeroU32>,
    pub(crate) address_vector: Option<AvKind>,
    pub(crate) errors: Option<Reporting>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct WorkloadSpec {
    pub(crate) pattern: Option<PatternName>,
    pub(crate) degree: Option<u32>,
    pub(crate) pairs: Option<Vec<Vec<u32>>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) order: Order,
    pub(crate) messages: Option<Vec<Size>>,
    pub(crate) start_skew: Option<Span>,
    pub(crate) batch: Option<NonZeroUsize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) disconnect: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum PatternName {
    AllToAll,
    Ring,
    Incast,
    #[serde(alias = "neighbors")]
    Neighbours,
    Pairs,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NetworkSpec {
    pub(crate) latency: Option<Span>,
    pub(crate) jitter: Option<Span>,
    pub(crate) mtu: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) rp_filter: u8,
    pub(crate) segments: Option<BTreeMap<String, Vec<String>>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HostSpec {
    pub(crate) name: String,
    pub(crate) count: Option<u32>,
    pub(crate) ranks: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) forwards: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) big_endian: bool,
    pub(crate) version: Option<u16>,
    pub(crate) job_key: Option<u32>,
    pub(crate) partition_key: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) limits: Limits,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) interfaces: Vec<InterfaceSpec>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) routes: Vec<RouteSpec>,
    pub(crate) implied_routes: Option<bool>,
    pub(crate) ip_addr: Option<String>,
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "one_or_many")]
    pub(crate) ip_route: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Limits {
    pub(crate) somaxconn: Option<u32>,
    pub(crate) open_files: Option<u32>,
    pub(crate) ephemeral_ports: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct InterfaceSpec {
    pub(crate) name: String,
    #[serde(default, deserialize_with = "one_or_many")]
    pub(crate) addrs: Vec<String>,
    pub(crate) mtu: Option<u32>,
    pub(crate) up: Option<bool>,
    pub(crate) carrier: Option<bool>,
    pub(crate) speed: Option<u32>,
    pub(crate) bridge: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) bond_member: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) same_on_all_hosts: bool,
    pub(crate) rdma: Option<RdmaKind>,
    pub(crate) device: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RouteSpec {
    pub(crate) to: String,
    pub(crate) via: Option<IpAddr>,
    pub(crate) dev: Option<String>,
    pub(crate) src: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) metric: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) unreachable: bool,
}

/// The keys of all kinds together, so that an error can point at its own line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FaultSpec {
    pub(crate) kind: FaultName,
    pub(crate) on: Option<String>,
    pub(crate) rank: Option<u32>,
    pub(crate) ranks: Option<Vec<u32>>,
    pub(crate) between: Option<Vec<Vec<String>>>,
    pub(crate) one_way: Option<bool>,
    pub(crate) action: Option<FirewallAction>,
    pub(crate) rate: Option<f64>,
    pub(crate) by: Option<Span>,
    pub(crate) source: Option<IpAddr>,
    pub(crate) restart_after: Option<Span>,
    pub(crate) silent: Option<bool>,
    pub(crate) sends: Option<StrangerSends>,
    pub(crate) count: Option<u32>,
    pub(crate) after: Option<AnchorSpec>,
    pub(crate) at: Option<Span>,
    pub(crate) until: Option<Span>,
}

/// The protocol event from which a fault's `at` and `until` are counted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AnchorSpec {
    pub(crate) event: Milestone,
    pub(crate) nth: Option<u32>,
    pub(crate) rank: Option<u32>,
    pub(crate) by: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Milestone {
    Dial,
    Connect,
    Accept,
    Link,
    Deliver,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ChaosSpec {
    pub(crate) faults: Option<Vec<FaultName>>,
    pub(crate) until: Option<Span>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum FaultName {
    #[default]
    LinkDown,
    Firewall,
    Partition,
    Loss,
    Duplicate,
    Reorder,
    Delay,
    Reset,
    Nat,
    LateStart,
    Pause,
    Crash,
    Stranger,
}

impl fmt::Display for FaultName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum FirewallAction {
    Drop,
    Reject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum StrangerSends {
    Nothing,
    Close,
    Partial,
    Junk,
    OtherJob,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ExpectSpec {
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "one_or_many")]
    pub(crate) outcome: Vec<Outcome>,
    pub(crate) links: Option<usize>,
    pub(crate) sometimes: Option<Outcome>,
    pub(crate) violations: Option<Vec<String>>,
}

/// A string or a list of strings. An untagged enum would hide what is wrong with either.
fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    struct Visitor<T>(std::marker::PhantomData<T>);

    impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
        type Value = Vec<T>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string or a list of strings")
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
            T::deserialize(text.into_deserializer()).map(|one| vec![one])
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, many: A) -> Result<Vec<T>, A::Error> {
            Vec::deserialize(de::value::SeqAccessDeserializer::new(many))
        }
    }

    from.deserialize_any(Visitor(std::marker::PhantomData))
}
