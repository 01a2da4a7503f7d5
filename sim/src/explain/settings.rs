//! MCA parameters from flags, the environment and files, in Open MPI's order of precedence.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use wireup_protocol::host::{Interface, IpNet};
use wireup_protocol::mca::Mca;

use super::cluster::Cluster;
use super::{Question, Setting, has_extension, some_of};
use crate::scenario::error::{Result, ScenarioError, at_most, fail};
use crate::scenario::file::read_text;

pub(super) const INCLUDE: &str = "btl_tcp_if_include";
pub(super) const EXCLUDE: &str = "btl_tcp_if_exclude";
pub(super) const DISABLE_FAMILY: &str = "btl_tcp_disable_family";
pub(super) const FLAG: &str = "--mca";
const PREFIX: &str = "OMPI_MCA_";
const FILE_NAMES: [&str; 2] = ["openmpi-mca-params.conf", "mca-params.conf"];
const MAX_SETTINGS: u64 = 10_000;
const MAX_SETTING_BYTES: u64 = 1 << 16;

pub(super) type Values = BTreeMap<String, String>;

/// The settings that the job would run with.
#[derive(Debug, Default)]
pub(super) struct Given {
    /// Those in force. Of the ones that are not modelled, only flags are kept.
    pub(super) values: Values,
    /// Overridden ones too, weakest first.
    pub(super) all: Vec<Setting>,
    /// A `pml` that has no use for the TCP transport.
    pub(super) other_pml: Option<String>,
    /// The scenario's file, whose settings no `mpirun` would see.
    scenario: Option<String>,
}

/// How far the given settings mean an interface to be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Wish {
    Wanted,
    NotIncluded,
    Excluded,
}

impl Given {
    pub(super) fn gather(
        question: &Question,
        cluster: &Cluster,
        assumptions: &mut Vec<String>,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let setting = |key: &str, value: &str, source: &str| Setting {
            key: key.trim().to_owned(),
            value: value.trim().to_owned(),
            source: source.to_owned(),
        };
        let mut given = Self {
            scenario: cluster.file.as_ref().map(|file| file.display().to_string()),
            ..Self::default()
        };
        for (key, value) in &cluster.scenario.spec.protocol.mca {
            let text =
                value.as_str().map_or_else(|| value.to_string(), |text| text.replace(' ', ""));
            given.add(setting(key, &text, given.scenario.as_deref().unwrap_or_default()));
        }
        let mut found = Vec::new();
        for path in files(question, cluster) {
            let source = path.display().to_string();
            found.extend(read_file(&path)?.iter().map(|(key, value)| setting(key, value, &source)));
        }
        let variables = question.environment.iter().filter_map(|(name, value)| {
            Some(setting(name.strip_prefix(PREFIX)?, value, "the environment"))
        });
        found.extend(variables);
        found.extend(question.mca.iter().map(|(key, value)| setting(key, value, FLAG)));
        at_most(found.len() as u64, MAX_SETTINGS, "MCA parameters")?;

        let mut ignored = BTreeMap::new();
        for setting in found {
            if check(&setting, warnings)? {
                given.add(setting);
            } else {
                given.values.extend(
                    (setting.source == FLAG).then(|| (setting.key.clone(), setting.value.clone())),
                );
                ignored.insert(setting.key, setting.value);
            }
        }
        given.other_pml =
            ignored.get("pml").filter(|pml| !pml.starts_with('^') && !pml.contains("ob1")).cloned();
        if ignored.contains_key("reachable") {
            assumptions.push("The profile, and not the parameter `reachable`, says how 5.0 pairs interfaces: `weighted` is ompi-5-weighted.".to_owned());
        }
        if !ignored.is_empty() {
            assumptions.push(format!(
                "Parameters that are not modelled have no effect: {}.",
                some_of(ignored.keys())
            ));
        }
        warnings.extend(given.misspelt_names(cluster));
        Ok(given)
    }

    fn add(&mut self, setting: Setting) {
        self.values.insert(setting.key.clone(), setting.value.clone());
        self.all.push(setting);
    }

    pub(super) fn in_force(&self) -> Vec<Setting> {
        let by_key: BTreeMap<_, _> =
            self.all.iter().map(|setting| (&setting.key, setting)).collect();
        by_key.into_values().cloned().collect()
    }

    /// Whether `mpirun` sees a setting even without its flag.
    pub(super) fn is_standing(&self, setting: &Setting) -> bool {
        setting.source != FLAG && Some(&setting.source) != self.scenario.as_ref()
    }

    pub(super) fn items<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        items(&self.values, key)
    }

    /// Goes by what the lists plainly mean, and not by what Open MPI makes of them.
    pub(super) fn wish(&self, interface: &Interface) -> Wish {
        let names = |item: &str| match item.parse::<IpNet>() {
            Ok(subnet) => interface.nets().any(|net| subnet.contains(&net.addr())),
            Err(_) => {
                item == interface.name
                    || interface.addresses.iter().any(|a| a.label.as_deref() == Some(item))
            }
        };
        // `docker` means docker0, but `eth1` does not mean eth10.
        let is_stem = |item: &str| {
            !item.ends_with(|c: char| c.is_ascii_digit()) && interface.name.starts_with(item)
        };
        if self.items(EXCLUDE).any(|item| names(item) || is_stem(item)) {
            Wish::Excluded
        } else if self.items(INCLUDE).next().is_some() && !self.items(INCLUDE).any(names) {
            Wish::NotIncluded
        } else {
            Wish::Wanted
        }
    }

    fn misspelt_names(&self, cluster: &Cluster) -> Vec<String> {
        let names = || cluster.interfaces().map(|interface| &interface.name);
        let misspelt = |item: &str| {
            let meant = names().find(|name| name.eq_ignore_ascii_case(item))?;
            names().all(|name| name != item).then(|| format!("no interface is named {item}, but one is named {meant}, and letter case matters"))
        };
        self.items(INCLUDE).chain(self.items(EXCLUDE)).filter_map(misspelt).collect()
    }
}

/// The items of a filter.
pub(super) fn items<'a>(values: &'a Values, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    values.get(key).into_iter().flat_map(|list| list.split(',')).filter(|item| !item.is_empty())
}

/// What the model can take of some settings.
pub(super) fn modelled(values: &Values) -> Values {
    let usable = |(key, value): (&String, &String)| {
        let value = if key == "btl" { modelled_transports(value) } else { value.clone() };
        Mca::default().set(key, &value).is_ok().then(|| (key.clone(), value))
    };
    values.iter().filter_map(usable).collect()
}

/// Only whether TCP is among them matters here.
fn modelled_transports(list: &str) -> String {
    if list.is_empty() || list.starts_with('^') {
        return list.to_owned();
    }
    let known: Vec<&str> =
        list.split(',').filter(|name| Mca::default().set("btl", name).is_ok()).collect();
    if known.is_empty() { "self".to_owned() } else { known.join(",") }
}

/// Whether a parameter is modelled. It fails if Open MPI would not take it as it is meant.
fn check(Setting { key, value, source }: &Setting, warnings: &mut Vec<String>) -> Result<bool> {
    at_most((key.len() + value.len()) as u64, MAX_SETTING_BYTES, "bytes in one MCA parameter")?;
    let text = if key == "btl" { modelled_transports(value) } else { value.clone() };
    let result = Mca::default().set(key, &text);
    if result.as_ref().is_err_and(|error| error.problem.starts_with("unknown MCA parameter")) {
        let lower = key.to_lowercase();
        let bare = lower.trim_start_matches(&PREFIX.to_lowercase());
        let distance = |known: &&str| strsim::osa_distance(bare, known);
        let nearest =
            [INCLUDE, EXCLUDE, DISABLE_FAMILY, "btl_tcp_links"].into_iter().min_by_key(distance);
        let is_known = Mca::default().set(bare, &text).is_ok();
        if let Some(meant) =
            is_known.then_some(bare).or(nearest.filter(|known| distance(known) <= 2))
        {
            let problem = format!("Open MPI ignores `{key}`, from {source}");
            if source == FLAG {
                return fail(problem, format!("did you mean `{meant}`?"));
            }
            warnings.push(format!("{problem}; did you mean `{meant}`?"));
        }
        return Ok(false);
    }
    if value.contains(|c: char| c.is_whitespace() || "\"'#\u{201c}\u{201d}".contains(c)) {
        return fail(
            format!(
                "the value of {key}, from {source}, has a space, a quote or a comment in it: {value}"
            ),
            "Open MPI takes those as part of the value; write it as in lo,docker0",
        );
    }
    result.map(|()| true).map_err(|error| {
        ScenarioError::new(format!("{key}, from {source}: {}", error.problem), error.help)
    })
}

/// Weakest first.
fn files(question: &Question, cluster: &Cluster) -> Vec<PathBuf> {
    let home = question
        .home
        .iter()
        .filter(|_| cluster.file.is_none())
        .map(|home| home.join(".openmpi").join(FILE_NAMES[1]));
    let in_folders = question.paths.iter().flat_map(|path| FILE_NAMES.map(|name| path.join(name)));
    let named =
        question.paths.iter().filter(|path| has_extension(path, "conf")).chain(&question.mca_files);
    home.chain(in_folders).filter(|path| path.is_file()).chain(named.cloned()).collect()
}

fn read_file(path: &Path) -> Result<Vec<(String, String)>> {
    let text = read_text(path)?;
    let mut found = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') || line.starts_with("//") {
            continue;
        }
        let words: Vec<&str> = line.split_whitespace().collect();
        let is_flag = |flag: &[&str]| matches!(flag, ["--mca" | "-mca", _, _]);
        match line.split_once('=') {
            _ if words.chunks(3).all(is_flag) => {
                found.extend(words.chunks(3).map(|flag| (flag[1].to_owned(), flag[2].to_owned())));
            }
            Some((key, value)) if key.split_whitespace().count() == 1 => {
                found.push((key.to_owned(), value.to_owned()));
            }
            _ => {
                let error = ScenarioError::new(
                    "this is not an MCA parameter",
                    "write `name = value`, or start the line with #",
                );
                return Err(error.on_line(number, &text).in_file(Some(path), ""));
            }
        }
    }
    Ok(found)
}
