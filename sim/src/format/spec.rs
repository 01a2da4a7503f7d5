//! A scenario file as it is written. `docs/scenarios.md` describes every key, and the comments
//! here are the schema's descriptions.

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
    /// Decides every random choice.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) seed: u64,
    /// What carries TCP's bytes. By default `turmoil`, and `fast` for a large job.
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<Engine>>")]
    pub(crate) engine: Option<Engine>,
    /// Work still pending at this time is a hang; `10min` by default.
    pub(crate) time_limit: Option<Span>,
    /// What the ranks speak.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) protocol: ProtocolSpec,
    /// Environment variables, on every host.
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
    /// Ranks are numbered in host order.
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
    pub(crate) schedule: Option<ScheduleSpec>,
    /// What counts as passing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) expect: ExpectSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ProtocolSpec {
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) name: String,
    /// A program that is the protocol. It needs `--allow-exec`.
    #[serde(default, deserialize_with = "some_words")]
    #[schemars(with = "OneOrMany<String>")]
    pub(crate) command: Option<Vec<String>>,
    /// Where the command runs. Reading a file makes it absolute.
    pub(crate) directory: Option<String>,
    /// How long the program may take to answer.
    pub(crate) patience: Option<Span>,
    /// `robust` by default. `wireup list` shows all.
    pub(crate) profile: Option<String>,
    /// The listen backlog.
    pub(crate) backlog: Option<u32>,
    /// How long `robust` waits without progress; `30s` by default.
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
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<PatternName>>")]
    pub(crate) pattern: Option<PatternName>,
    /// With `neighbours`: how many peers each rank has.
    pub(crate) degree: Option<u32>,
    /// With `pairs`: a list of `[from, to]`.
    #[schemars(with = "Option<Vec<[u32; 2]>>")]
    pub(crate) pairs: Option<Vec<Vec<u32>>>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(deserialize_with = "any_case::one")]
    #[schemars(with = "Named<Order>")]
    pub(crate) order: Order,
    /// One round for each size. An empty list only connects.
    pub(crate) messages: Option<Vec<Size>>,
    /// Each rank starts up to this late.
    pub(crate) start_skew: Option<Span>,
    /// How many peers a rank asks for in one call.
    pub(crate) batch: Option<NonZeroUsize>,
    /// Whether a rank disconnects when its own work is done.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) disconnect: bool,
    /// Stages that each rank goes through. What one leaves out is as in this table.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) phases: Vec<PhaseSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct PhaseSpec {
    /// How long a rank first does nothing but answer others.
    pub(crate) idle: Option<Span>,
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<PatternName>>")]
    pub(crate) pattern: Option<PatternName>,
    pub(crate) degree: Option<u32>,
    #[schemars(with = "Option<Vec<[u32; 2]>>")]
    pub(crate) pairs: Option<Vec<Vec<u32>>>,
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
    /// One way; `5us` by default.
    pub(crate) latency: Option<Span>,
    /// Up to this much is added to each trip; `5us` by default.
    pub(crate) jitter: Option<Span>,
    /// The largest frame that the switches pass.
    pub(crate) mtu: Option<u32>,
    /// 0 off, 1 strict, 2 loose.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(max = 2))]
    pub(crate) rp_filter: u8,
    /// The cabling, as in `lan = ["*/eth0"]`. By default it follows the subnets.
    pub(crate) segments: Option<BTreeMap<String, Vec<String>>>,
    /// What names resolve to, on every host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) names: BTreeMap<String, Addresses>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct HostSpec {
    pub(crate) name: String,
    /// Makes this many hosts, with names and addresses counted up.
    pub(crate) count: Option<u32>,
    /// On each host; 1 by default.
    pub(crate) ranks: Option<u32>,
    /// Whether it routes packets for others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) forwards: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) big_endian: bool,
    /// The version of its software.
    pub(crate) version: Option<u16>,
    /// Another number gives its ranks another job's key.
    pub(crate) job_key: Option<u32>,
    /// Its InfiniBand partition.
    pub(crate) partition_key: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) limits: Limits,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) interfaces: Vec<InterfaceSpec>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) routes: Vec<RouteSpec>,
    /// Whether each address brings its on-link route.
    pub(crate) implied_routes: Option<bool>,
    /// Which routing table is asked, as with `ip rule`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) rules: Vec<RuleSpec>,
    /// Whether Linux's own rules, for the tables `local`, `main` and `default`, are added.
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
    pub(crate) name: String,
    /// As in `10.0.0.1/24`.
    #[serde(default, deserialize_with = "one_or_many")]
    #[schemars(with = "OneOrMany<String>")]
    pub(crate) addrs: Vec<String>,
    pub(crate) mtu: Option<u32>,
    pub(crate) up: Option<bool>,
    pub(crate) carrier: Option<bool>,
    /// In Mb/s.
    pub(crate) speed: Option<u32>,
    /// Whether it is a host-only bridge. By default its name decides.
    pub(crate) bridge: Option<bool>,
    /// What kind of device software sees. By default its name and `bridge` decide.
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<DeviceKind>>")]
    pub(crate) kind: Option<DeviceKind>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) bond_member: bool,
    /// Keeps `count` from changing its addresses.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) same_on_all_hosts: bool,
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<RdmaKind>>")]
    pub(crate) rdma: Option<RdmaKind>,
    /// The RDMA device's name, and after a colon its port if that is not 1.
    pub(crate) device: Option<String>,
    /// On InfiniBand, the subnet's prefix, such as `fe80::`.
    pub(crate) gid_prefix: Option<std::net::Ipv6Addr>,
    /// The kernel's number for it.
    pub(crate) index: Option<u32>,
    /// Overrides the network's.
    #[schemars(range(max = 2))]
    pub(crate) rp_filter: Option<u8>,
}

// The keys of all kinds together, so that an error can point at its own line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FaultSpec {
    #[serde(deserialize_with = "any_case::one")]
    #[schemars(with = "Named<FaultName>")]
    pub(crate) kind: FaultName,
    /// Interfaces, as in `node1/eth0` or `*/eth*`.
    pub(crate) on: Option<String>,
    pub(crate) rank: Option<u32>,
    pub(crate) ranks: Option<Vec<u32>>,
    /// For programs: a crash or a pause acts only on the processes of this name.
    pub(crate) process: Option<String>,
    /// Groups of hosts.
    pub(crate) between: Option<Vec<Vec<String>>>,
    pub(crate) one_way: Option<bool>,
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<FirewallAction>>")]
    pub(crate) action: Option<FirewallAction>,
    /// A share, from 0 to 1.
    #[schemars(range(min = 0, max = 1))]
    pub(crate) rate: Option<f64>,
    pub(crate) by: Option<Span>,
    pub(crate) source: Option<IpAddr>,
    pub(crate) restart_after: Option<Span>,
    /// A loss of power, with no FIN or reset.
    pub(crate) silent: Option<bool>,
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<StrangerSends>>")]
    pub(crate) sends: Option<StrangerSends>,
    pub(crate) count: Option<u32>,
    pub(crate) after: Option<AnchorSpec>,
    /// When it starts; 0 by default.
    pub(crate) at: Option<Span>,
    /// When it ends. It is a time, and not a length.
    pub(crate) until: Option<Span>,
    /// Lets a run pass in which the fault never strikes.
    pub(crate) optional: Option<bool>,
}

/// The protocol event from which a fault's `at` and `until` are counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct AnchorSpec {
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "any_case::one")]
    #[schemars(with = "Named<Milestone>")]
    pub(crate) event: Milestone,
    /// In place of an event, one of the protocol's marks.
    pub(crate) mark: Option<String>,
    pub(crate) nth: Option<u32>,
    pub(crate) rank: Option<u32>,
    pub(crate) by: Option<Span>,
}

/// The order of events, as `check` writes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ScheduleSpec {
    pub(crate) steps: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) repeat: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ChaosSpec {
    /// The kinds to draw.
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
    /// The number of links at the end.
    pub(crate) links: Option<usize>,
    /// An outcome that some seed reaches.
    #[serde(default, deserialize_with = "any_case::optional")]
    #[schemars(with = "Option<Named<Outcome>>")]
    pub(crate) sometimes: Option<Outcome>,
    /// The exact set of violations.
    pub(crate) violations: Option<Vec<String>>,
    /// Marks that some seed hits.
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
