//! Which software a question is about, and which of its versions.

use wireup_protocol::advisor::{Advisor, Software, Stack, Version};
use wireup_protocol::builtin::{advisors, stacks};
use wireup_protocol::text::suggest;

use super::Question;
use super::cluster::Cluster;
use super::input::Input;
use crate::format::error::{Result, fail};

const ALL: &str = "all";

/// All that the input points to. A job that uses two must connect under both.
pub(super) struct Asked {
    /// Empty if the advisor's software plays no part.
    pub(super) versions: Vec<Version>,
    pub(super) stacks: Vec<&'static dyn Stack>,
}

fn means(word: &str, profile: &str) -> bool {
    word.trim().eq_ignore_ascii_case(profile)
}

pub(super) fn stack_of(profile: &str) -> Option<&'static dyn Stack> {
    stacks().find(|stack| stack.versions().iter().any(|it| means(profile, it.profile)))
}

impl Question {
    pub(super) fn names(&self, version: &Version) -> bool {
        self.profiles.iter().any(|name| means(name, version.profile))
    }

    /// Those that are named, and with none, the usual ones.
    pub(super) fn versions_of(&self, software: &dyn Software) -> Vec<Version> {
        let (all, wants_all) = (software.versions(), self.profiles.iter().any(|it| means(it, ALL)));
        let names_none = !all.iter().any(|version| self.names(version));
        all.iter()
            .filter(|it| wants_all || self.names(it) || (names_none && it.is_default))
            .copied()
            .collect()
    }

    /// The advisor that reads its files. It fails if a profile is unknown.
    pub(super) fn advisor(&self) -> Result<&'static dyn Advisor> {
        let versions =
            advisors().flat_map(|it| it.versions()).chain(stacks().flat_map(|it| it.versions()));
        let known: Vec<&str> = versions.map(|version| version.profile).chain([ALL]).collect();
        if let Some(name) =
            self.profiles.iter().find(|name| !known.iter().any(|it| means(name, it)))
        {
            return fail(
                format!("`{name}` is not a profile that can be explained"),
                suggest(name, known),
            );
        }
        let fits = |it: &&dyn Advisor| {
            it.versions().iter().any(|it| self.names(it)) || it.is_command(&self.command)
        };
        advisors()
            .find(fits)
            .or(advisors().next())
            .map_or_else(|| fail("this build knows no software to explain", ""), Ok)
    }
}

pub(super) fn choose(
    question: &Question,
    advisor: &dyn Advisor,
    input: &Input,
    cluster: &Cluster,
) -> Asked {
    let is_named =
        |software: &dyn Software| software.versions().iter().any(|it| question.names(it));
    let named: Vec<_> = stacks().filter(|&stack| is_named(stack)).collect();
    let (has_advisor, stacks) = if is_named(advisor) || !named.is_empty() {
        (is_named(advisor), named)
    } else {
        let has_setting = !question.mca.is_empty() || !input.settings_files.is_empty();
        let has_message = input
            .logs
            .iter()
            .any(|it| it.patterns.software == advisor.software() && !it.log.messages.is_empty());
        let is_evident = has_setting || has_message || input.is_advisors_command();
        let found = pointed_to(question, input, cluster, is_evident, advisor);
        (is_evident || found.is_empty(), found)
    };
    Asked { versions: if has_advisor { question.versions_of(advisor) } else { Vec::new() }, stacks }
}

/// The stacks of the strongest kind of evidence that there is.
fn pointed_to(
    question: &Question,
    input: &Input,
    cluster: &Cluster,
    has_advisor: bool,
    advisor: &dyn Advisor,
) -> Vec<&'static dyn Stack> {
    let files = input
        .captured
        .iter()
        .flat_map(|host| &host.identity.env_files)
        .flat_map(|(_, env)| env.keys());
    let written = cluster.topology.machines.iter().flat_map(|machine| machine.host.env.keys());
    let given = question.env.iter().chain(&input.read_command.environment).map(|(name, _)| name);
    let given: Vec<&String> = given.chain(files).chain(written).collect();
    let is_logged = |software| {
        input.logs.iter().any(|it| it.patterns.software == software && !it.log.messages.is_empty())
    };
    let words = input.command.iter().filter_map(|word| word.rsplit('=').next());
    let profiles = words.chain(cluster.written.iter().map(|(_, scenario)| scenario.profile().name));
    let profiles: Vec<&str> = profiles.filter_map(stack_of).map(|stack| stack.software()).collect();

    let is_itself = |stack: &dyn Stack| {
        given.iter().any(|name| name.starts_with(stack.prefix()))
            || profiles.contains(&stack.software())
            || is_logged(stack.software())
            || input.unapplied.iter().any(|line| line.software == stack.software())
    };
    let is_its_framework = |stack: &dyn Stack| {
        let framework = stack.framework().software;
        input.read_command.framework == Some(framework)
            || is_logged(framework)
            || given.iter().any(|name| stack.variables().contains(&name.as_str()))
    };
    // A site's modules may set a stack's variables for every job, so these count for least.
    let captures = || input.captured.iter().map(|host| &host.capture);
    let is_installed =
        captures().flat_map(|it| &it.installed).any(|it| it.software == advisor.software());
    let is_collected = |stack: &dyn Stack| {
        !has_advisor
            && !is_installed
            && captures().flat_map(|it| it.env.keys()).any(|it| it.starts_with(stack.prefix()))
    };
    type Test<'a> = &'a dyn Fn(&dyn Stack) -> bool;
    let tests: [Test; 3] = [&is_itself, &is_its_framework, &is_collected];
    let mut found =
        tests.into_iter().map(|test| stacks().filter(|&stack| test(stack)).collect::<Vec<_>>());
    found.find(|stacks| !stacks.is_empty()).unwrap_or_default()
}
