//! A scenario file as a real run reads it: the job, without the network.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use wireup_protocol::host::Env;
use wireup_protocol::job::{Expect, Workload};
use wireup_protocol::settings::{Common, DEFAULT_TIME_LIMIT};

use crate::format::environment;
use crate::format::error::{Result, Under, at_most, fail};
use crate::format::spec::{NetworkSpec, Spec};
use crate::format::units::Span;
use crate::format::{changes, hosts, job, read_spec, writer};
use crate::model::fabric::Limits;
use crate::protocols::{Choice, ProfileName, Protocols};
use crate::runner::AnyConfig;

/// The protocol, workload and expectations of a scenario. It needs no `[[hosts]]`, and reads no capture.
#[derive(Clone, Debug)]
pub struct JobFile {
    spec: Spec,
    protocols: Protocols,
    choice: Choice,
    loopback_only: bool,
    /// To place errors in.
    source: (Option<PathBuf>, String),
}

impl JobFile {
    /// Reads a scenario file that names a built-in protocol. [`Protocols::load_job`] reads others.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Protocols::new().load_job(path)
    }

    /// Reads a scenario from text.
    pub fn parse(text: &str) -> Result<Self> {
        Protocols::new().parse_job(text)
    }

    pub(crate) fn read(text: String, file: Option<&Path>, protocols: &Protocols) -> Result<Self> {
        let read = |text: &str| Self::read_as_it_is(text.to_owned(), file, protocols);
        changes::read(&text, &protocols.changes, read)
    }

    fn read_as_it_is(text: String, file: Option<&Path>, protocols: &Protocols) -> Result<Self> {
        let read = read_spec(&text, file).and_then(|spec| {
            if !spec.programs.is_empty() {
                let help = "use `wireup run`, or start them with your launcher";
                return fail("[[programs]] run only in the simulator", help).under("programs");
            }
            Ok((protocols.choose(&spec.protocol, false).under("protocol")?, spec))
        });
        let (choice, spec) = read.map_err(|error| error.in_file(file, &text))?;
        let source = (file.map(Path::to_owned), text);
        Ok(Self { spec, protocols: protocols.clone(), choice, loopback_only: false, source })
    }

    /// The same job under another profile of its protocol.
    pub fn with_profile(mut self, profile: &str) -> Result<Self> {
        changes::must_leave_profile(&self.protocols.changes)?;
        self.spec.protocol.profile = Some(profile.to_owned());
        self.chosen_again()
    }

    /// The same job for ranks that all run on one machine: its interface filters admit only loopback.
    pub fn on_loopback(self) -> Result<Self> {
        Self { loopback_only: true, ..self }.chosen_again()
    }

    /// The same job with another time limit.
    #[must_use]
    pub fn with_time_limit(mut self, limit: Duration) -> Self {
        self.spec.time_limit = Some(Span(limit));
        self
    }

    /// What the file says that it shows.
    pub fn description(&self) -> Option<&str> {
        self.spec.description.as_deref()
    }

    /// The number of ranks on the file's hosts, which may be 0.
    pub fn size(&self) -> u32 {
        self.spec.hosts.iter().fold(0, |size: u32, host| {
            size.saturating_add(host.count.unwrap_or(1).saturating_mul(host.ranks.unwrap_or(1)))
        })
    }

    /// The protocol and profile.
    pub fn profile(&self) -> ProfileName<'_> {
        ProfileName::of(&self.choice.protocol)
    }

    /// The configuration for an [`AnyNode`](crate::AnyNode) of this protocol.
    pub fn config(&self) -> AnyConfig {
        AnyConfig(self.choice.nodes.clone())
    }

    /// What its settings come to, whatever the protocol.
    pub fn common(&self) -> &Common {
        &self.choice.protocol.common
    }

    /// How long to wait for a peer that makes no progress.
    pub fn deadline(&self) -> Duration {
        self.choice.protocol.common.deadline
    }

    /// The workload for a job of `size` ranks.
    pub fn workload(&self, size: std::num::NonZeroU32) -> Result<Workload> {
        at_most(size.get().into(), hosts::MAX_RANKS, "ranks")?;
        self.placed(job::workload(&self.spec.workload, size.get()).under("workload"))
    }

    /// The variables that it gives every host.
    pub fn env(&self) -> Result<Env> {
        self.placed(environment::variables(&self.spec.env))
    }

    /// Those that it gives single hosts, by the name that each calls itself.
    pub fn env_by_host(&self) -> Result<BTreeMap<String, Env>> {
        let mut all = BTreeMap::new();
        for (index, host) in self.spec.hosts.iter().enumerate().filter(|(_, it)| !it.env.is_empty())
        {
            let env = self.placed(environment::variables(&host.env).under(index).under("hosts"))?;
            let count = host.count.unwrap_or(0).min(hosts::MAX_RANKS as u32);
            all.extend((0..count).map(|nth| (format!("{}{nth}", host.name), env.clone())));
            all.insert(host.hostname.as_ref().unwrap_or(&host.name).clone(), env);
        }
        Ok(all)
    }

    /// What counts as passing.
    pub fn expect(&self) -> Expect {
        job::expect(&self.spec.expect)
    }

    /// When pending work becomes a hang.
    pub fn time_limit(&self) -> Duration {
        self.spec.time_limit.map_or(DEFAULT_TIME_LIMIT, |limit| limit.0)
    }

    /// Whether it lists faults, or draws them.
    pub fn has_faults(&self) -> bool {
        !self.spec.faults.is_empty() || self.spec.chaos.is_some()
    }

    /// Whether it lists a fault that must strike.
    pub fn requires_faults(&self) -> bool {
        self.spec.faults.iter().any(|fault| fault.optional != Some(true))
    }

    /// The faults, and whatever else only a simulation can apply, each as TOML.
    pub fn simulated_only(&self) -> Vec<String> {
        let Spec { faults, chaos, workload, network, hosts, .. } = &self.spec;
        let others = [
            ("[chaos]", chaos.is_some()),
            ("start_skew", workload.start_skew.is_some_and(|skew| !skew.0.is_zero())),
            ("[network]", *network != NetworkSpec::default()),
            ("[times]", self.spec.times != Default::default()),
            ("limits", hosts.iter().any(|host| host.limits != Limits::default())),
            (
                "version, job_key, partition_key and big_endian",
                hosts.iter().any(|host| {
                    host.big_endian
                        || host.version.is_some()
                        || host.job_key.is_some()
                        || host.partition_key.is_some()
                }),
            ),
        ];
        faults
            .iter()
            .map(writer::inline)
            .chain(others.into_iter().filter(|other| other.1).map(|other| other.0.to_owned()))
            .collect()
    }

    /// The file without its hosts.
    pub fn to_toml(&self) -> String {
        writer::document(&Spec { hosts: Vec::new(), ..self.spec.clone() })
    }

    fn chosen_again(self) -> Result<Self> {
        Ok(Self { choice: self.protocols.choose(&self.spec.protocol, self.loopback_only)?, ..self })
    }

    fn placed<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| error.in_file(self.source.0.as_deref(), &self.source.1))
    }
}
