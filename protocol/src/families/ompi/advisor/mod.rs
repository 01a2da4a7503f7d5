//! What `wireup explain` knows of Open MPI. The file names in comments are those of its source.

mod command;
mod components;
mod conf;
mod launcher;
mod log;
mod plan;
mod sources;
#[cfg(test)]
mod tests;
mod trial;
mod values;

use self::values::key;
use crate::advisor::{
    Advisor, Change, Command, Files, Finding, Given, Job, LogPatterns, Plan, Problem, Software,
    Sources, Trial, Values, Version,
};
use crate::families::ompi::pairing::Scheme;

/// The advisor for Open MPI's TCP transport and its launcher.
#[derive(Debug)]
pub(crate) struct OpenMpi;

const fn version(
    profile: &'static str,
    label: &'static str,
    is_default: bool,
    upgrades: &'static [&'static str],
) -> Version {
    Version { protocol: "tcp", profile, label, is_default, upgrades }
}

/// The defaults are those that have been compared with real runs.
const VERSIONS: [Version; 5] = [
    version("ompi-1", "1.x", false, &["ompi-4", "ompi-5", "ompi-5-weighted"]),
    version("ompi-2", "2.x-3.x", false, &["ompi-4", "ompi-5", "ompi-5-weighted"]),
    version("ompi-4", "4.1", true, &["ompi-5", "ompi-5-weighted"]),
    version("ompi-5", "5.0", true, &[]),
    version("ompi-5-weighted", "5.0-weighted", true, &[]),
];
const SCHEMES: [Scheme; 5] =
    [Scheme::Ompi1, Scheme::Ompi2, Scheme::Ompi4, Scheme::Ompi5Netlink, Scheme::Ompi5Weighted];

fn scheme(version: &Version) -> Scheme {
    SCHEMES[VERSIONS.iter().position(|known| known == version).expect("one of this advisor's")]
}

fn is_5(scheme: Scheme) -> bool {
    matches!(scheme, Scheme::Ompi5Netlink | Scheme::Ompi5Weighted)
}

impl Software for OpenMpi {
    fn software(&self) -> &'static str {
        log::PATTERNS.software
    }

    fn versions(&self) -> &'static [Version] {
        &VERSIONS
    }

    /// Another MPI may own the name `mpirun`, and 5.0 may call itself `prterun`.
    fn installed(&self, run: &dyn Fn(&[&str]) -> Option<String>) -> Option<String> {
        let said = run(&["ompi_info", "--version"])?;
        said.strip_prefix("Open MPI v")?.split_whitespace().next().map(str::to_owned)
    }

    fn version_of(&self, release: &str) -> Option<&'static Version> {
        let profile = match release.split('.').next()? {
            "1" => "ompi-1",
            "2" | "3" => "ompi-2",
            "4" => "ompi-4",
            "5" => "ompi-5",
            _ => return None,
        };
        VERSIONS.iter().find(|version| version.profile == profile)
    }

    fn log_patterns(&self) -> LogPatterns {
        log::PATTERNS
    }
}

impl Advisor for OpenMpi {
    fn launcher(&self) -> &'static str {
        "mpirun"
    }

    fn hands_over<'a>(&self, values: &'a Values) -> Option<(&'a str, Vec<Finding>)> {
        components::other_pml(values)
    }

    fn is_settings_file(&self, name: &str) -> bool {
        sources::role(name).is_some()
    }

    fn holds_setting(&self, line: &str) -> bool {
        sources::holds_setting(line)
    }

    fn is_command(&self, words: &[String]) -> bool {
        command::launcher_at(words).is_some()
    }

    fn read_command(&self, words: &[String], files: &dyn Files) -> Result<Command, Problem> {
        command::read(words, files)
    }

    fn read_settings(&self, version: &Version, sources: &Sources) -> Result<Given, Problem> {
        sources::read(scheme(version), sources)
    }

    fn plan(
        &self,
        version: &Version,
        values: &Values,
        job: &Job,
    ) -> Result<Box<dyn Plan>, Problem> {
        Ok(Box::new(plan::TcpPlan::new(version, values, job)?))
    }

    fn repairs(&self, version: &Version, given: &Values, job: &Job) -> Vec<Values> {
        let scheme = scheme(version);
        let mut values = given.clone();
        values.values_mut().for_each(|value| value.retain(|c| c != '\r'));
        components::repair(scheme, &mut values, job);
        if values::ranks_lack_ports(&values, job) {
            let needed = job.ranks_per_host.saturating_add(job.is_launched.into());
            values.insert(key::PORT_RANGE.to_owned(), needed.to_string());
        }
        launcher::repair(&mut values);
        let mut repairs = vec![values.clone()];
        // 1.x sees even link-local addresses.
        if job.has_ipv6
            || scheme.quirks().lists_every_address
            || values.contains_key(key::DISABLE_FAMILY)
        {
            for family in ["6", "0", "4"] {
                values.insert(key::DISABLE_FAMILY.to_owned(), family.to_owned());
                repairs.push(values.clone());
            }
        }
        repairs
    }

    fn changed(&self, values: &Values, change: Change) -> Values {
        values::changed(values, change)
    }

    fn flags(&self, values: &Values) -> Vec<String> {
        let flag = |(key, value): (&String, &String)| {
            [sources::FLAG.to_owned(), key.clone(), value.clone()]
        };
        values.iter().flat_map(flag).collect()
    }

    fn trial(&self, values: &Values, trial: &Trial) -> Vec<String> {
        trial::command(self.flags(values), trial)
    }

    fn with_flags(&self, command: &[String], flags: Vec<String>) -> Vec<String> {
        command::with_flags(command, flags)
    }
}
