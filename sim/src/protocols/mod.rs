//! The protocols that a scenario may name: the built-in ones, users' own, and programs.

mod setup;

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use wireup_protocol::builtin::{Profile, Settings};
use wireup_protocol::settings::Common;
use wireup_protocol::text::suggest;
use wireup_protocol::{Node, Shared};

pub use self::setup::Setup;
use crate::engine::hosting::Supervisor;
use crate::external::Programs;
use crate::format::changes::Change;
use crate::format::error::{Result, Under, fail};
use crate::format::programs::{Command, ProgramSpec};
use crate::format::settings;
use crate::format::spec::ProtocolSpec;
use crate::model::ProtocolInfo;
use crate::runner::{Custom, Nodes};

/// The one profile of a protocol that lists none.
const ONLY_PROFILE: &str = "default";
/// The protocol whose `robust` profile shows what a network allows, where the scenario's is not built in.
pub(crate) const BASELINE: &str = "tcp";

type Configure = dyn Fn(&Setup) -> Result<Nodes> + Send + Sync;

/// A protocol of your own: a [`Node`] type, under the name that scenarios give it.
#[derive(Clone)]
#[must_use]
pub struct Protocol {
    name: String,
    /// Each with its summary.
    profiles: Vec<(String, String)>,
    configure: Arc<Configure>,
}

impl Protocol {
    /// `configure` makes the nodes' configuration from a scenario's `[protocol]` table.
    pub fn new<N: Node<Config: Send + Sync> + 'static>(
        name: &str,
        configure: impl Fn(&Setup) -> Result<N::Config> + Send + Sync + 'static,
    ) -> Self {
        Self::of(name, move |setup| Ok(Custom::<N>::new(configure(setup)?).into()))
    }

    /// As [`Protocol::new`], for nodes that `check` can copy and compare.
    pub fn checkable<N: Node<Config: Send + Sync> + Clone + Hash + 'static>(
        name: &str,
        configure: impl Fn(&Setup) -> Result<N::Config> + Send + Sync + 'static,
    ) -> Self {
        Self::of(name, move |setup| Ok(Custom::<N>::checkable(configure(setup)?).into()))
    }

    /// Adds a profile, with what it is in a line. The first is the default.
    pub fn profile(mut self, name: &str, summary: &str) -> Self {
        self.profiles.push((name.to_owned(), summary.to_owned()));
        self
    }

    fn of(name: &str, configure: impl Fn(&Setup) -> Result<Nodes> + Send + Sync + 'static) -> Self {
        Self { name: name.to_owned(), profiles: Vec::new(), configure: Arc::new(configure) }
    }

    fn profiles(&self) -> impl Iterator<Item = (&str, &str)> {
        let only = self.profiles.is_empty().then_some((ONLY_PROFILE, ""));
        self.profiles.iter().map(|(name, summary)| (&**name, &**summary)).chain(only)
    }
}

impl fmt::Debug for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Protocol").field(&self.name).finish()
    }
}

/// A protocol and one of its profiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProfileName<'a> {
    /// The protocol's name.
    pub protocol: &'a str,
    /// The profile's name.
    pub name: &'a str,
}

impl<'a> ProfileName<'a> {
    pub(crate) fn of(protocol: &'a ProtocolInfo) -> Self {
        Self { protocol: &protocol.name, name: &protocol.profile }
    }
}

/// Reads scenarios that may name your own protocols, or start programs.
///
/// ```
/// use wireup_protocol::{Boot, Input, Node, Out};
/// use wireup_sim::{Protocol, Protocols};
///
/// /// It is ready at once, and never sends anything.
/// struct Mute;
///
/// impl Node for Mute {
///     type Config = ();
///     type Timer = ();
///
///     fn start(_: &(), _: &Boot, out: &mut Out<()>) -> Self {
///         out.ready();
///         Self
///     }
///
///     fn handle(&mut self, _: Input<()>, _: &mut Out<()>) {}
/// }
///
/// let protocols = Protocols::new().with(Protocol::new::<Mute>("mute", |_| Ok(())));
/// let scenario = protocols.builder("mute").hosts("node", 2, &[("eth0", "10.0.0.1/24")]).build()?;
/// assert!(scenario.run(0).outline().starts_with("hang"));
/// # Ok::<(), wireup_sim::ScenarioError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Protocols {
    own: Arc<Vec<Protocol>>,
    /// None unless programs may be started.
    programs: Option<Programs>,
    supervisor: Option<Arc<dyn Supervisor>>,
    /// What every scenario is to run.
    pub(crate) command: Option<Arc<Command>>,
    pub(crate) changes: Vec<Change>,
}

impl Protocols {
    /// The built-in protocols. No program may be started.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a protocol. It hides any earlier or built-in one of its name.
    pub fn with(mut self, protocol: Protocol) -> Self {
        let own = Arc::make_mut(&mut self.own);
        own.retain(|earlier| !same(&earlier.name, &protocol.name));
        own.push(protocol);
        self
    }

    /// Lets a scenario start its `[[programs]]`, or the program in its `[protocol] command`, which
    /// happens as soon as it is read. The scenario can then do whatever this process can.
    pub fn allow_exec(mut self) -> Self {
        self.programs.get_or_insert_default();
        self
    }

    /// Has every scenario run this unmodified program on its first host, in place of its protocol
    /// or its `[[programs]]`. It starts in the current folder. This needs `wireup_hosted::hosting`.
    pub fn with_command(mut self, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.command = Some(Arc::new(Command::here(words.into_iter().map(Into::into).collect())));
        self
    }

    /// Changes a key in every scenario that is read, as `--set` does.
    pub fn with_change(mut self, change: Change) -> Self {
        self.changes.push(change);
        self
    }

    /// For a scenario that wireup has written, in which the changes have been made.
    #[doc(hidden)]
    pub fn without_changes(&self) -> Self {
        Self { changes: Vec::new(), ..self.clone() }
    }

    #[doc(hidden)]
    pub fn with_supervisor(self, supervisor: Arc<dyn Supervisor>) -> Self {
        Self { supervisor: Some(supervisor), ..self }
    }

    /// Every profile of every protocol, with what it is in a line.
    pub fn profiles(&self) -> impl Iterator<Item = (ProfileName<'_>, &str)> {
        let built_in =
            Profile::all().into_iter().filter(|profile| self.find(profile.protocol).is_none()).map(
                |known| (ProfileName { protocol: known.protocol, name: known.name }, known.summary),
            );
        built_in.chain(self.own.iter().flat_map(|own| {
            own.profiles()
                .map(|(name, summary)| (ProfileName { protocol: &own.name, name }, summary))
        }))
    }

    pub(crate) fn choose(&self, spec: &ProtocolSpec, loopback_only: bool) -> Result<Choice> {
        check_keys(spec)?;
        let own = self.find(&spec.name);
        if spec.command.is_none() && own.is_none() {
            return self.built_in(spec, loopback_only);
        }
        // Such a protocol has no use for a built-in profile, but has for the other settings.
        let baseline = Profile::default_of(BASELINE).expect("it is built in");
        let settings = settings::read(spec, baseline, loopback_only)?;
        let (protocol, (profile, nodes)) = match own.filter(|_| spec.command.is_none()) {
            Some(own) => {
                let profile = choose_profile(spec, own.profiles().map(|(name, _)| name))?;
                let nodes =
                    Setup::lend(spec, &profile, (&settings, loopback_only), &*own.configure)?;
                (&*own.name, (profile, nodes))
            }
            None => {
                let name = Some(spec.name.trim()).filter(|name| !name.is_empty());
                (name.unwrap_or("external"), self.program(spec, &settings)?)
            }
        };
        Ok(Choice::new(protocol, &profile, &settings, nodes))
    }

    /// What stands in for a protocol where there are unmodified programs.
    pub(crate) fn host(&self, programs: &[ProgramSpec]) -> Result<Choice> {
        if self.programs.is_none() && self.command.is_none() {
            let first = programs.iter().take(1).flat_map(|program| &program.command);
            return refuse_to_start(first).under("command").under(0);
        }
        self.hosting()
    }

    /// The same for programs of wireup's own choice.
    pub(crate) fn hosting(&self) -> Result<Choice> {
        let Some(supervisor) = self.supervisor.clone() else {
            let help = "read the scenario with `wireup_hosted::hosting(Protocols::new())`";
            return fail("unmodified programs need the crate wireup-hosted", help);
        };
        let nodes = Nodes::Hosted(supervisor);
        let protocol = ProtocolInfo {
            name: "programs".to_owned(),
            profile: "hosted".to_owned(),
            common: Common::default(),
            carriers: nodes.carriers(),
            is_program: false,
        };
        Ok(Choice { protocol: Arc::new(protocol), nodes })
    }

    fn find(&self, name: &str) -> Option<&Protocol> {
        self.own.iter().find(|own| same(&own.name, name))
    }

    fn names(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.profiles().map(|(profile, _)| profile.protocol).collect();
        names.dedup();
        names
    }

    fn built_in(&self, spec: &ProtocolSpec, loopback_only: bool) -> Result<Choice> {
        let found = match &spec.profile {
            Some(profile) => Profile::find(&spec.name, profile),
            None => Profile::default_of(&spec.name),
        };
        let profile = match found {
            Ok(profile) => profile,
            Err(unknown) if unknown.what == "protocol" => {
                return fail(unknown.to_string(), suggest(&spec.name, self.names())).under("name");
            }
            Err(unknown) => return fail(unknown.to_string(), unknown.help).under("profile"),
        };
        let settings = Shared::new(settings::read(spec, profile, loopback_only)?);
        if settings.table("settings").is_none() {
            setup::refuse_settings(spec)?;
        }
        let nodes = Nodes::Builtin(settings.clone());
        Ok(Choice::new(profile.protocol, profile.name, &settings, nodes))
    }

    fn program(&self, spec: &ProtocolSpec, settings: &Settings) -> Result<(String, Nodes)> {
        if self.names().iter().any(|known| same(known, &spec.name)) {
            let problem = format!("the protocol `{}` takes no command", spec.name);
            return fail(problem, "give the program's protocol another name, or none")
                .under("name");
        }
        let Some(programs) = &self.programs else {
            return refuse_to_start(spec.command.iter().flatten()).under("command");
        };
        let program = programs.open(spec)?;
        let profile = match program.profiles() {
            Some([]) => choose_profile(spec, [ONLY_PROFILE])?,
            Some(profiles) => choose_profile(spec, profiles.iter().map(String::as_str))?,
            // Every run will say what is wrong with the program, which matters more.
            None => spec.profile.as_deref().unwrap_or(ONLY_PROFILE).to_owned(),
        };
        let nodes = Nodes::Program(program.configured(spec, &profile, settings.common()));
        Ok((profile, nodes))
    }
}

/// What a `[protocol]` table comes to.
#[derive(Clone, Debug)]
pub(crate) struct Choice {
    pub(crate) protocol: Arc<ProtocolInfo>,
    pub(crate) nodes: Nodes,
}

impl Choice {
    pub(crate) fn new(name: &str, profile: &str, settings: &Settings, nodes: Nodes) -> Self {
        let protocol = ProtocolInfo {
            name: name.to_owned(),
            profile: profile.to_owned(),
            common: settings.common().clone(),
            carriers: nodes.carriers(),
            is_program: nodes.is_program(),
        };
        Self { protocol: Arc::new(protocol), nodes }
    }
}

fn refuse_to_start<'a, T>(command: impl Iterator<Item = &'a String>) -> Result<T> {
    let help = "if you trust the scenario, give --allow-exec (in Rust, `Protocols::allow_exec`)";
    let command = shlex::try_join(command.map(String::as_str)).unwrap_or_default();
    fail(format!("the scenario would start a program: {command}"), help)
}

fn same(known: &str, given: &str) -> bool {
    known.eq_ignore_ascii_case(given.trim())
}

fn choose_profile<'a>(
    spec: &ProtocolSpec,
    known: impl IntoIterator<Item = &'a str>,
) -> Result<String> {
    let known: Vec<&str> = known.into_iter().collect();
    let given = spec.profile.as_deref().unwrap_or(known[0]);
    match known.iter().find(|known| same(known, given)) {
        Some(&name) => Ok(name.to_owned()),
        None => fail(format!("unknown profile `{given}`"), suggest(given, known)).under("profile"),
    }
}

fn check_keys(spec: &ProtocolSpec) -> Result<()> {
    // NaN equals nothing, so the shrinker would take every scenario for a new one.
    if let Some((key, _)) = spec.settings.iter().find(|&(_, value)| *value != value.clone()) {
        return fail(format!("`{key}` holds nan"), "give a number").under(key).under("settings");
    }
    if spec.command.is_some() {
        return Ok(());
    } else if *spec == ProtocolSpec::default() {
        let help = "add one with a `name`, or list [[programs]], or give a command after --";
        return fail("the table `protocol` is missing or empty", help);
    } else if spec.name.is_empty() {
        return fail("the key `name` is missing", "add it to this table, or a `command`");
    }
    let for_programs =
        [("directory", spec.directory.is_some()), ("patience", spec.patience.is_some())];
    match for_programs.into_iter().find(|&(_, given)| given) {
        Some((key, _)) => {
            fail(format!("`{key}` has no effect without a `command`"), "leave it out").under(key)
        }
        None => Ok(()),
    }
}
