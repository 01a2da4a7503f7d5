//! A scenario file as it is written. The comments on its fields are the schema's descriptions,
//! from which `lab/reference.py` makes the manual's list of keys.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::de::{self, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize};
use wireup_protocol::host::{DeviceKind, RdmaKind};
use wireup_protocol::job::{Order, Outcome};

use super::any_case;
use super::budget::BudgetSpec;
use super::environment::{Addresses, EnvSpec};
use super::firewall::ChainSpec;
use super::programs::{HostingSpec, ProgramSpec};
use super::routes::{RouteSpec, RuleSpec};
use super::schema::{McaValue, Named, OneOrMany};
use super::times::TimesSpec;
use super::units::{Size, Span};
use crate::model::Engine;
use crate::model::fabric::Limits;
use crate::model::faults::{FaultName, FirewallAction, Milestone, StrangerSends};

pub(crate) const FORMAT: u32 = 1;

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// A wireup scenario.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Spec {
    /// The version of this layout, which is 1.
    #[schemars(range(min = FORMAT, max = FORMAT))]
    pub(crate) format: Option<u32>,
    /// A sentence, printed above the summary.
    pub(crate) description: Option<String>,
    /// Decides jitter, the sizes of reads and every other random choice; 0 by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) seed: u64,
    /// What carries TCP's bytes. By default `turmoil`, and `fast` for a job that is too large for
    /// it.
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<Engine>>")]
    pub(crate) engine: Option<Engine>,
    /// Work that is still pending at this virtual time is a hang; `10min` by default.
    pub(crate) time_limit: Option<Span>,
    /// What the ranks speak.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) protocol: ProtocolSpec,
    /// Environment variables, on every host. Protocols and programs both get them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) env: EnvSpec,
    /// Who sends what to whom.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) workload: WorkloadSpec,
    /// What lies between the hosts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) network: NetworkSpec,
    /// How long a fence, a lookup and an accept take.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) times: TimesSpec,
    /// The hosts. Ranks are numbered in their order.
    #[serde(default)]
    pub(crate) hosts: Vec<HostSpec>,
    /// Unmodified programs to run, in place of a protocol and a workload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) programs: Vec<ProgramSpec>,
    /// How programs are run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) hosting: HostingSpec,
    /// What goes wrong, and when.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) faults: Vec<FaultSpec>,
    /// Faults drawn from the seed.
    pub(crate) chaos: Option<ChaosSpec>,
    /// The order of events, as `check` writes it.
    pub(crate) schedule: Option<ScheduleSpec>,
    /// What counts as passing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) expect: ExpectSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProtocolSpec {
    /// `tcp`, `cts`, `psm` or `stack`, or a protocol of your own. It is needed unless there is a
    /// `command`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) name: String,
    /// A program that is the protocol. It needs `--allow-exec`.
    #[serde(default, deserialize_with = "some_words")]
    #[schemars(with = "OneOrMany<String>")]
    pub(crate) command: Option<Vec<String>>,
    /// Where the command runs; the file's folder by default.
    pub(crate) directory: Option<String>,
    /// How long the command may take to answer, in real time.
    pub(crate) patience: Option<Span>,
    /// The software that is modelled; `robust` by default. `wireup list` shows all.
    pub(crate) profile: Option<String>,
    /// The listen backlog; 4096 by default, and 5 for `mpich-v`.
    pub(crate) backlog: Option<u32>,
    /// How long `robust` waits without progress before it gives a peer up; `30s` by default.
    pub(crate) deadline: Option<Span>,
    /// Open MPI's parameters, under their own names.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "BTreeMap<String, McaValue>")]
    pub(crate) mca: BTreeMap<String, toml::Value>,
    /// For the `psm` protocol.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub(crate) psm: toml::Table,
    /// For a protocol of your own.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    pub(crate) settings: toml::Table,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WorkloadSpec {
    /// Who sends to whom; `all-to-all` by default. In an `incast`, all send to rank 0.
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<PatternName>>")]
    pub(crate) pattern: Option<PatternName>,
    /// With `neighbours`: how many peers each rank has; 6 by default.
    pub(crate) degree: Option<u32>,
    /// With `pairs`: a list of `[from, to]`. Repeats are passed on to the protocol.
    #[schemars(with = "Option<Vec<[u32; 2]>>")]
    pub(crate) pairs: Option<Vec<Vec<u32>>>,
    /// By default all senders start `at-once`. With `in-turn`, each round takes the pairs one after
    /// another, lower rank first.
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "any_case::one")]
    #[schemars(with = "Named<Order>")]
    pub(crate) order: Order,
    /// One round for each size, in which every message gets an answer of its size; one of `8B` by
    /// default. An empty list only connects.
    pub(crate) messages: Option<Vec<Size>>,
    /// Each rank starts up to this late; 0 by default.
    pub(crate) start_skew: Option<Span>,
    /// How many peers a rank asks for in one connect call; all by default.
    pub(crate) batch: Option<NonZeroUsize>,
    /// Whether a rank disconnects when its own work is done. Only `psm` acts on it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) disconnect: bool,
    /// Stages that each rank goes through at its own pace. They cannot go `in-turn`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) phases: Vec<PhaseSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PhaseSpec {
    /// How long a rank first does nothing but answer others.
    pub(crate) idle: Option<Span>,
    /// By default the workload's.
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<PatternName>>")]
    pub(crate) pattern: Option<PatternName>,
    /// By default the workload's.
    pub(crate) degree: Option<u32>,
    /// By default the workload's.
    #[schemars(with = "Option<Vec<[u32; 2]>>")]
    pub(crate) pairs: Option<Vec<Vec<u32>>>,
    /// By default the workload's.
    pub(crate) messages: Option<Vec<Size>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::VariantNames)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum PatternName {
    AllToAll,
    Ring,
    Incast,
    #[serde(alias = "neighbors")]
    Neighbours,
    Pairs,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NetworkSpec {
    /// The time of a trip one way; `5us` by default.
    pub(crate) latency: Option<Span>,
    /// Up to this much is added to each trip; `5us` by default.
    pub(crate) jitter: Option<Span>,
    /// The largest frame that the switches pass; any by default.
    pub(crate) mtu: Option<u32>,
    /// Linux's reverse-path filter, on every interface that has none of its own: 0 off (the
    /// default), 1 strict, 2 loose.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 2))]
    pub(crate) rp_filter: u8,
    /// The cabling: for each segment, the interfaces on it. By default it follows the subnets.
    pub(crate) segments: Option<BTreeMap<String, Vec<String>>>,
    /// What names resolve to, on every host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) names: BTreeMap<String, Addresses>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct HostSpec {
    /// Its name.
    pub(crate) name: String,
    /// Makes this many hosts, with a number from 0 after the name, and addresses counted up by one.
    pub(crate) count: Option<u32>,
    /// How many ranks run on each host; 1 by default. A router has 0.
    pub(crate) ranks: Option<u32>,
    /// Whether it routes packets for others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) forwards: bool,
    /// Whether that is its byte order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) big_endian: bool,
    /// The version of its software; 1 by default. `psm` and every `robust` profile compare it.
    pub(crate) version: Option<u16>,
    /// A number other than 0 gives its ranks another job's key. `psm` and every `robust` profile
    /// notice.
    pub(crate) job_key: Option<u32>,
    /// Its InfiniBand partition, which queue pairs and `psm` heed; `0xffff` by default.
    pub(crate) partition_key: Option<u16>,
    /// What its ranks may run out of. By default nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) limits: Limits,
    /// Its network interfaces. `lo` is added unless it is listed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) interfaces: Vec<InterfaceSpec>,
    /// Its routes, besides those that its addresses bring.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) routes: Vec<RouteSpec>,
    /// Whether each address brings its on-link route; true by default.
    pub(crate) implied_routes: Option<bool>,
    /// Which routing table is asked, as with `ip rule`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) rules: Vec<RuleSpec>,
    /// Whether Linux's own rules, for the tables `local`, `main` and `default`, are added; true by
    /// default.
    pub(crate) implied_rules: Option<bool>,
    /// The chains of its packet filter.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) firewall: Vec<ChainSpec>,
    /// What it calls itself, if that is not its `name`.
    pub(crate) hostname: Option<String>,
    /// Its environment variables, over those of every host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) env: EnvSpec,
    /// What names resolve to on it. It overrides the network's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) names: BTreeMap<String, Addresses>,
    /// A file of saved `ip addr` output, instead of `interfaces`.
    pub(crate) ip_addr: Option<String>,
    /// Files of saved `ip route` output.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany<String>")]
    pub(crate) ip_route: Vec<String>,
    /// Files of saved `nft list ruleset` or `iptables-save` output.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany<String>")]
    pub(crate) ruleset: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct InterfaceSpec {
    /// Its name.
    pub(crate) name: String,
    /// As in `10.0.0.1/24`, or with a label `10.0.0.9/24 eth0:1`. An IPv6 address followed by
    /// `dadfailed` is listed but cannot be used.
    #[serde(default, deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany<String>")]
    pub(crate) addrs: Vec<String>,
    /// Its largest packet; 1500 by default.
    pub(crate) mtu: Option<u32>,
    /// Its administrative state; true by default.
    pub(crate) up: Option<bool>,
    /// Whether its cable is live; true by default.
    pub(crate) carrier: Option<bool>,
    /// In Mb/s; 10000 by default, and 100 for `lo` and for a bridge without carrier.
    pub(crate) speed: Option<u32>,
    /// Whether it is a host-only bridge. By default its name decides.
    pub(crate) bridge: Option<bool>,
    /// What kind of device software sees. By default its name and `bridge` decide.
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<DeviceKind>>")]
    pub(crate) kind: Option<DeviceKind>,
    /// Whether it is a member of a bond. Protocols pass over those.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) bond_member: bool,
    /// Keeps `count` from changing its addresses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) same_on_all_hosts: bool,
    /// The kind of its RDMA device, if it has one. It has no effect on TCP.
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<RdmaKind>>")]
    pub(crate) rdma: Option<RdmaKind>,
    /// The RDMA device's name; the interface's by default. Its second port is as in `mlx4_0:2`.
    pub(crate) device: Option<String>,
    /// The InfiniBand subnet's prefix, by which `openib` pairs ports; `fe80::` by default.
    pub(crate) gid_prefix: Option<std::net::Ipv6Addr>,
    /// The kernel's number for it. Open MPI trips if it is 2 or above 65,535.
    pub(crate) index: Option<u32>,
    /// The value in force, which Linux takes as the larger of the interface's and `all`. By default
    /// the network's.
    #[schemars(range(max = 2))]
    pub(crate) rp_filter: Option<u8>,
}

// The keys of all kinds together, so that an error can point at its own line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FaultSpec {
    /// What goes wrong.
    #[serde(deserialize_with = "any_case::one")]
    #[schemars(with = "Named<FaultName>")]
    pub(crate) kind: FaultName,
    /// Interfaces, as in `node1/eth0` or `*/eth*`.
    pub(crate) on: Option<String>,
    /// The rank that it acts on.
    pub(crate) rank: Option<u32>,
    /// The ranks among which connections are reset.
    pub(crate) ranks: Option<Vec<u32>>,
    /// For programs: a crash or a pause acts only on the processes of this name.
    pub(crate) process: Option<String>,
    /// The groups of hosts that are parted.
    pub(crate) between: Option<Vec<Vec<String>>>,
    /// Whether only packets from an earlier group to a later one are lost.
    pub(crate) one_way: Option<bool>,
    /// What the firewall does; `drop` by default.
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<FirewallAction>>")]
    pub(crate) action: Option<FirewallAction>,
    /// The share that is hit, from 0 to 1.
    #[schemars(range(min = 0, max = 1))]
    pub(crate) rate: Option<f64>,
    /// How long the delay is.
    pub(crate) by: Option<Span>,
    /// The address that connections seem to come from.
    pub(crate) source: Option<IpAddr>,
    /// The rank starts again after so long. By default it stays dead.
    pub(crate) restart_after: Option<Span>,
    /// Whether the crash is a loss of power, with no FIN or reset.
    pub(crate) silent: Option<bool>,
    /// What a stranger sends; `nothing` by default.
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<StrangerSends>>")]
    pub(crate) sends: Option<StrangerSends>,
    /// How many strangers dial; 1 by default.
    pub(crate) count: Option<u32>,
    /// The event from which `at` and `until` are counted. By default it is the job's start.
    pub(crate) after: Option<AnchorSpec>,
    /// When it starts; 0 by default.
    pub(crate) at: Option<Span>,
    /// When it ends. It is a time, and not a length. By default it stays.
    pub(crate) until: Option<Span>,
    /// Lets a run pass in which the fault never strikes.
    pub(crate) optional: Option<bool>,
}

/// The protocol event from which a fault's `at` and `until` are counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AnchorSpec {
    /// The kind of event.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "any_case::one")]
    #[schemars(with = "Named<Milestone>")]
    pub(crate) event: Milestone,
    /// In place of an event, one of the protocol's marks.
    pub(crate) mark: Option<String>,
    /// Which one, from 1 (the default).
    pub(crate) nth: Option<u32>,
    /// Count only this rank's events. By default the whole job's count.
    pub(crate) rank: Option<u32>,
    /// If the event has not come by this time, the fault does not happen.
    pub(crate) by: Option<Span>,
}

/// The order of events, as `check` writes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ScheduleSpec {
    /// What happens, in order. A step that cannot happen fails the run.
    pub(crate) steps: Vec<String>,
    /// What then happens over and over, for as long as it can.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) repeat: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ChaosSpec {
    /// The kinds to draw; by default `loss`, `partition`, `link-down`, `pause`, `crash` and
    /// `stranger`.
    #[serde(default, deserialize_with = "any_case::optional_list")]
    #[schemars(with = "Option<Vec<Named<FaultName>>>")]
    pub(crate) faults: Option<Vec<FaultName>>,
    /// All are healed by then; `5s` by default.
    pub(crate) until: Option<Span>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ExpectSpec {
    /// The outcomes allowed; `connected` by default.
    #[serde(
        default,
        skip_serializing_if = "is_default",
        deserialize_with = "any_case::one_or_many"
    )]
    #[schemars(with = "OneOrMany<Named<Outcome>>")]
    pub(crate) outcome: Vec<Outcome>,
    /// The number of links at the end. If `connected` is allowed, it applies only to runs that
    /// connect. A job with no pair of ranks passes only with 0.
    pub(crate) links: Option<usize>,
    /// An outcome that some seed of a sweep reaches. `run` ignores it.
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<Outcome>>")]
    pub(crate) sometimes: Option<Outcome>,
    /// The exact set of violations.
    pub(crate) violations: Option<Vec<String>>,
    /// Marks that the run must hit; in a sweep some seed, and in `check` some order.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany<String>")]
    pub(crate) marks: Vec<String>,
    /// The most that a run may cost, by the names in its `costs`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) budget: BudgetSpec,
}

impl std::str::FromStr for Engine {
    type Err = de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        any_case::one(de::value::StrDeserializer::new(name))
    }
}

fn some_words<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<String>>, D::Error> {
    one_or_many(from).map(Some)
}

/// A string or a list of strings. An untagged enum would hide what is wrong with either.
pub(super) fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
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
