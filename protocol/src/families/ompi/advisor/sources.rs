//! MCA parameters from files, the environment and flags, in the order of `var_set_initial` in
//! `mca_base_var.c`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::values::{self, is_modelled, key};
use super::{conf, is_5};
use crate::advisor::{Doubt, Finding, Given, Origin, Problem, Setting, Sources, Stage, Values};
use crate::families::ompi::pairing::Scheme;
use crate::job::Outcome;
use crate::text::some_of;

pub(super) const FLAG: &str = "--mca";
pub(super) const PREFIX: &str = "OMPI_MCA_";
/// 5.0's launcher is a project of its own, with its own variables.
const LAUNCHER_PREFIX: &str = "PRTE_MCA_";
const PARAM_FILES: &str = "mca_base_param_files";
const MAX_SETTINGS: usize = 10_000;
const MAX_SETTING_BYTES: usize = 1 << 16;
/// The starts of parameters that are not modelled, and change what a job sees of its network.
const UNMODELLED: [&str; 7] = [
    "if_base_",
    "btl_tcp_flags",
    "oob_tcp_disable_ipv4",
    "oob_tcp_retry_delay",
    "mca_base_component_path",
    "mca_base_param_file_prefix",
    "mca_base_envar_file_prefix",
];

/// The files that Open MPI reads unasked, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    Installation,
    Home,
    Override,
}

pub(super) fn role(name: &str) -> Option<Role> {
    // Windows adds an extension to a name that has one.
    match name.to_lowercase().trim_end_matches(".txt") {
        "openmpi-mca-params.conf" => Some(Role::Installation),
        "mca-params.conf" => Some(Role::Home),
        "openmpi-mca-params-override.conf" => Some(Role::Override),
        _ => None,
    }
}

/// A parameter's usual name. It may be given with its project's name first, or by a synonym.
fn usual_name(given: &str, scheme: Scheme) -> &str {
    let short = |(project, frameworks): (&str, &[&str])| {
        let rest = given.strip_prefix(project)?;
        frameworks.contains(&rest.split('_').next()?).then_some(rest)
    };
    let projects: [(&str, &[&str]); 4] = [
        ("opal_", &["btl", "mca", "if", "reachable"]),
        ("ompi_", &["pml", "mtl"]),
        ("orte_", &["oob"]),
        ("prte_", &["oob"]),
    ];
    match projects.into_iter().find_map(short).unwrap_or(given) {
        "mca_param_files" => PARAM_FILES,
        "oob_tcp_include" => key::OOB_INCLUDE,
        "oob_tcp_exclude" => key::OOB_EXCLUDE,
        "prte_if_include" if is_5(scheme) => key::OOB_INCLUDE,
        "prte_if_exclude" if is_5(scheme) => key::OOB_EXCLUDE,
        "prte_dynamic_ipv4_ports" if is_5(scheme) => key::OOB_PORTS,
        "prte_static_ipv4_ports" if is_5(scheme) => key::OOB_STATIC_PORTS,
        "prte_dynamic_ipv6_ports" if is_5(scheme) => key::OOB_IPV6_PORTS,
        "prte_static_ipv6_ports" if is_5(scheme) => key::OOB_STATIC_IPV6_PORTS,
        name => name,
    }
}

pub(super) fn holds_setting(line: &str) -> bool {
    let matters = |name: &str| is_modelled(usual_name(name, Scheme::Ompi5Netlink));
    let line = line.trim();
    let may_hold = ["mca", "MCA", "btl", "pml", "oob_"].iter().any(|part| line.contains(part));
    if !may_hold || line.starts_with('#') {
        return false;
    }
    let words: Vec<&str> = line.split_whitespace().collect();
    let is_flag =
        |pair: &[&str]| pair[0].starts_with('-') && pair[0].ends_with("mca") && matters(pair[1]);
    let is_variable = |word: &&str| {
        word.strip_prefix(PREFIX).and_then(|it| it.split_once('=')).is_some_and(|it| matters(it.0))
    };
    words.windows(2).any(is_flag)
        || words.iter().any(is_variable)
        || line.split_once('=').is_some_and(|(name, _)| matters(name.trim()))
}

pub(super) fn read(scheme: Scheme, sources: &Sources) -> Result<Given, Problem> {
    let mut reader = Reader { scheme, sources, given: Given::default() };
    let found = reader.in_order()?;
    if found.len() > MAX_SETTINGS {
        let problem = format!("there are {} MCA parameters", found.len());
        return Err(Problem::new(problem, format!("the limit is {MAX_SETTINGS}")));
    }
    let mut ignored = BTreeSet::new();
    for setting in found {
        if setting.key.len() + setting.value.len() > MAX_SETTING_BYTES {
            let problem =
                format!("there are too many bytes in one MCA parameter, from {}", setting.origin);
            return Err(Problem::new(problem, format!("the limit is {MAX_SETTING_BYTES}")));
        } else if is_modelled(&setting.key) {
            reader.add(setting)?;
            continue;
        }
        reader.note_unmodelled(&setting)?;
        if setting.origin == Origin::Flag(FLAG) {
            reader.given.values.insert(setting.key.clone(), setting.value);
        }
        ignored.extend((setting.key != PARAM_FILES).then_some(setting.key));
    }
    if !ignored.is_empty() {
        let text =
            format!("Parameters that are not modelled have no effect: {}.", some_of(ignored));
        reader.given.findings.push(Finding::Assumption(text));
    }
    reader.note_repeats();
    reader.note_line_ends();
    Ok(reader.given)
}

struct Reader<'a> {
    scheme: Scheme,
    sources: &'a Sources<'a>,
    given: Given,
}

impl Reader<'_> {
    fn setting(&self, key: &str, value: &str, origin: Origin) -> Setting {
        let key = usual_name(key.trim(), self.scheme).to_owned();
        Setting { key, value: value.trim_matches(' ').to_owned(), origin }
    }

    /// Every setting, weakest first.
    fn in_order(&mut self) -> Result<Vec<Setting>, Problem> {
        let sources = self.sources;
        let mut late = Vec::new();
        for (name, value) in &sources.environment {
            let for_launcher = name.strip_prefix(LAUNCHER_PREFIX).filter(|_| is_5(self.scheme));
            if let Some(key) = name.strip_prefix(PREFIX).or(for_launcher) {
                let setting = self.setting(key, value, Origin::Environment);
                let counts = match for_launcher {
                    Some(_) => setting.key.starts_with("oob"),
                    None => self.reaches_its_reader(&setting),
                };
                late.extend(counts.then_some(setting));
            }
        }
        let flag = |(key, value): &(String, String)| self.setting(key, value, Origin::Flag(FLAG));
        late.extend(sources.flags.iter().map(flag));

        let mut found = Vec::new();
        if let Some((path, settings)) = &sources.scenario {
            let origin = || Origin::Scenario(path.into());
            found.extend(settings.iter().map(|(key, value)| self.setting(key, value, origin())));
        }
        let list = late.iter().rfind(|it| it.key == PARAM_FILES).map(|it| it.value.clone());
        let (early, overrides) = self.files(list.as_deref())?;
        for path in early {
            found.extend(self.read_file(&path, Origin::File)?);
        }
        found.extend(late);
        for path in overrides {
            found.extend(self.read_file(&path, Origin::Override)?);
        }
        Ok(found)
    }

    /// The ordinary files, weakest first, and the overriding ones. `list` replaces the usual two.
    fn files(&mut self, list: Option<&str>) -> Result<(Vec<PathBuf>, Vec<PathBuf>), Problem> {
        let sources = self.sources;
        let role_of = |path: &Path| role(&path.file_name()?.to_string_lossy());
        let with = |role| sources.paths.iter().filter(move |path| role_of(path) == role).cloned();
        let mut early = Vec::new();
        match list {
            Some("none") => return Ok((with(None).collect(), Vec::new())),
            Some(list) => {
                for name in list.rsplit(',').filter(|name| !name.is_empty()) {
                    let in_home =
                        name.strip_prefix("~/").zip(sources.home).map(|it| it.1.join(it.0));
                    let path = in_home.unwrap_or_else(|| name.into());
                    let copy = sources.paths.iter().find(|it| it.file_name() == path.file_name());
                    if copy.is_some() || sources.files.read(&path)?.is_some() {
                        early.push(copy.cloned().unwrap_or(path));
                    } else {
                        self.given.findings.push(Finding::Doubt(Doubt {
                            reason: format!(
                                "{PARAM_FILES} names {name}, which is not on this machine."
                            ),
                            command: format!("cat {name}"),
                            cuts_both_ways: true,
                        }));
                    }
                }
            }
            None => {
                early.extend(with(Some(Role::Installation)));
                if let Some(path) = sources.home.map(|home| home.join(".openmpi/mca-params.conf")) {
                    early.extend(sources.files.read(&path)?.map(|_| path));
                }
                early.extend(with(Some(Role::Home)));
            }
        }
        let named: Vec<_> = with(None).filter(|path| !early.contains(path)).collect();
        early.extend(named);
        Ok((early, with(Some(Role::Override)).collect()))
    }

    fn read_file(
        &mut self,
        path: &Path,
        origin: fn(PathBuf) -> Origin,
    ) -> Result<Vec<Setting>, Problem> {
        let missing =
            || Problem::new(format!("cannot read {}: there is no such file", path.display()), "");
        let text = self.sources.files.read(path)?.ok_or_else(missing)?;
        let mut settings = Vec::new();
        for (key, value) in conf::read(path, &text)? {
            let setting = self.setting(&key, &value, origin(path.to_owned()));
            settings.extend(self.reaches_its_reader(&setting).then_some(setting));
        }
        Ok(settings)
    }

    /// 5.0's launcher takes its settings from flags, but not from Open MPI's files or variables.
    fn reaches_its_reader(&mut self, Setting { key, origin, .. }: &Setting) -> bool {
        let is_lost = is_5(self.scheme) && key.starts_with("oob_") && is_modelled(key);
        let is_repeated = self.sources.flags.iter().any(|it| usual_name(&it.0, self.scheme) == key);
        if is_lost && !is_repeated {
            let text =
                format!("5.0's launcher does not read {key} from {origin}; give it with {FLAG}");
            self.given.findings.push(Finding::Warning(text));
        }
        !is_lost
    }

    /// It fails if Open MPI would not take the value as it is meant.
    fn add(&mut self, setting: Setting) -> Result<(), Problem> {
        let Setting { key, value, origin } = &setting;
        let is_stray =
            |c: char| (c.is_whitespace() && c != '\r') || "\"'#\u{201c}\u{201d}".contains(c);
        if value.contains(is_stray) {
            return Err(Problem::new(
                format!(
                    "the value of {key}, from {origin}, has a space, a quote or a comment in it: {value}"
                ),
                "Open MPI takes those as part of the value; write it as in lo,docker0",
            ));
        }
        let alone = Values::from([(key.clone(), value.clone())]);
        values::for_ranks(&alone, key).map_err(|error| Problem {
            problem: format!("{key}, from {origin}: {}", error.problem),
            ..error
        })?;
        self.given.values.extend(alone);
        self.given.all.push(setting);
        Ok(())
    }

    fn note_unmodelled(&mut self, Setting { key, value, origin }: &Setting) -> Result<(), Problem> {
        let exports_settings = key == "mca_base_env_list" && value.contains(PREFIX);
        if exports_settings
            || ["if", "oob", "bml"].contains(&&**key)
            || UNMODELLED.iter().any(|start| key.starts_with(start))
        {
            self.given.findings.push(Finding::Doubt(Doubt {
                reason: format!(
                    "{key}, from {origin}, can change how the job connects, and is not modelled."
                ),
                command: "mpirun -n 2 --map-by node --mca btl_base_verbose 30 ./app".to_owned(),
                cuts_both_ways: false,
            }));
            return Ok(());
        }
        let lower = key.to_lowercase();
        let bare = lower.trim_start_matches(&PREFIX.to_lowercase());
        let distance = |known: &&str| strsim::osa_distance(bare, known);
        let usual = [
            key::INCLUDE,
            key::EXCLUDE,
            key::DISABLE_FAMILY,
            key::LINKS,
            key::OOB_INCLUDE,
            key::OOB_EXCLUDE,
        ];
        let nearest = usual.into_iter().min_by_key(distance).filter(|known| distance(known) <= 2);
        if let Some(meant) = is_modelled(bare).then_some(bare).or(nearest) {
            let problem = format!("Open MPI ignores `{key}`, from {origin}");
            if *origin == Origin::Flag(FLAG) {
                return Err(Problem::new(problem, format!("did you mean `{meant}`?")));
            }
            self.given
                .findings
                .push(Finding::Warning(format!("{problem}; did you mean `{meant}`?")));
        }
        Ok(())
    }

    /// `process_arg` in `mca_base_cmd_line.c` refuses any repeat, and 5.0 one with another value.
    fn note_repeats(&mut self) {
        let mut first = BTreeMap::new();
        let repeated = self.sources.flags.iter().find(|(key, value)| {
            first.insert(key, value).is_some_and(|old| old != value || !is_5(self.scheme))
        });
        if let Some((key, _)) = repeated {
            self.given.findings.push(Finding::Failure {
                stage: Stage::Launch,
                outcome: Outcome::Error,
                cause: format!(
                    "mpirun refuses a command line that has {FLAG} {key} more than once."
                ),
            });
        }
    }

    fn note_line_ends(&mut self) {
        let is_spoilt = |it: &&Setting| {
            it.value.ends_with('\r')
                && self.given.values.get(&it.key) == Some(&it.value)
                && it
                    .value
                    .rsplit(',')
                    .next()
                    .is_some_and(|last| last.starts_with(char::is_alphabetic))
        };
        if let Some(Setting { key, origin, .. }) = self.given.all.iter().find(is_spoilt) {
            self.given.findings.push(Finding::Caveat(format!(
                "{origin} has Windows line ends (CRLF), and Open MPI takes the carriage return for part of the value of {key}. Convert the file with dos2unix."
            )));
        }
    }
}
