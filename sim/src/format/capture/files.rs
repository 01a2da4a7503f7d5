//! From folders and files to hosts: which files are captures, and whose.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::beside::{self, Beside};
use super::{Captured, Content, Reading, paste, read};
use crate::format::error::{Result, ScenarioError, at_most, fail};
use crate::format::file::read_text;

const MAX_HOSTS: u64 = 100_000;
const MAX_FILES: u64 = 1_000_000;
/// Interfaces and routes of all hosts together.
const MAX_ENTRIES: u64 = 1 << 22;
const EXTENSIONS: [&str; 4] = ["json", "txt", "log", "out"];
/// The last word of a file's name.
const KINDS: [(&str, Content); 15] = [
    ("wireup", Content::Addresses),
    ("addr", Content::Addresses),
    ("ifconfig", Content::Addresses),
    ("route", Content::Routes { ipv6: false }),
    ("routes", Content::Routes { ipv6: false }),
    ("route6", Content::Routes { ipv6: true }),
    ("nexthop", Content::Any),
    ("rule", Content::Rules { ipv6: false }),
    ("rules", Content::Rules { ipv6: false }),
    ("rule6", Content::Rules { ipv6: true }),
    ("nft", Content::Firewall { ipv6: false }),
    ("iptables", Content::Firewall { ipv6: false }),
    ("ip6tables", Content::Firewall { ipv6: true }),
    ("ipset", Content::Firewall { ipv6: false }),
    ("firewall", Content::Firewall { ipv6: false }),
];

/// All that was found in some files and folders.
#[derive(Default)]
pub(crate) struct Gathered {
    /// In order of name.
    pub(crate) hosts: Vec<Captured>,
    /// The files that were read as captures.
    pub(crate) files: Vec<PathBuf>,
    /// The files in the folders that hold no capture.
    pub(crate) others: Vec<PathBuf>,
    /// The folders within them that hold captures, which were not read.
    pub(crate) inner_folders: Vec<PathBuf>,
    /// The hosts that printed no capture, each with its file and what it did print.
    pub(crate) silent: Vec<(String, PathBuf, String)>,
}

struct File {
    path: PathBuf,
    host: String,
    content: Content,
    /// Whether its name has one of the [`KINDS`].
    has_kind: bool,
    /// Whether it was found in a folder, and may be anything.
    is_found: bool,
    /// What its name says that it is, if that is no capture, and the words of its name before that.
    beside: Option<(Beside, String)>,
}

/// `look_at` is shown the text of each file, for what is in it besides captures. It returns
/// whether that is a job's log. Where there is one, there need be no capture.
pub(crate) fn gather(
    paths: &[&Path],
    look_at: &mut dyn FnMut(&Path, &str) -> Result<bool>,
) -> Result<Gathered> {
    let mut gathered = Gathered::default();
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            in_folder(path, &mut files, &mut gathered.inner_folders)?;
        } else {
            files.push(File::named(path));
        }
    }
    name_apart(&mut files);
    let besides: Vec<File> = files.extract_if(.., |file| file.beside.is_some()).collect();
    // By the name in lower case, since a file system may have changed it.
    let mut hosts: BTreeMap<String, (String, Vec<(PathBuf, Reading)>)> = BTreeMap::new();
    let mut entries = 0;
    let mut has_log = false;
    for file in files {
        let is_unsure = file.is_found && !file.has_kind;
        let text = match read_text(&file.path) {
            // What is too large for a capture is something else, such as a core dump.
            Err(_) if is_unsure && std::fs::File::open(&file.path).is_ok() => String::new(),
            text => text?,
        };
        let is_log = !file.has_kind & look_at(&file.path, &text)?;
        has_log |= is_log;
        if (is_unsure || is_log) && !paste::holds_output(&text) {
            gathered.others.push(file.path);
            continue;
        }
        let readings = read(&file.path, &text, file.content)?;
        let is_alone = readings.len() == 1;
        let mut tasks = BTreeSet::new();
        for mut reading in readings {
            let name = file.name_of(&mut reading, is_alone);
            if reading.is_empty() {
                gathered.silent.push((name, file.path.clone(), reading.first_line));
                continue;
            }
            let collected = reading.collected.as_ref();
            entries += reading.links.len() + reading.routing.routes.len() + reading.rules.len();
            entries += collected.map_or(0, |it| it.interfaces.len() + it.routes.len());
            at_most(entries as u64, MAX_ENTRIES, "interfaces and routes")?;
            // Tasks that share a host print the same.
            if !reading.is_task || tasks.insert(name.clone()) {
                let host = hosts.entry(name.to_lowercase()).or_insert((name.clone(), Vec::new()));
                if reading.has_interfaces() && !host.1.iter().any(|it| it.1.has_interfaces()) {
                    host.0 = name;
                }
                host.1.push((file.path.clone(), reading));
            }
            at_most(hosts.len() as u64, MAX_HOSTS, "hosts")?;
        }
        gathered.files.push(file.path);
    }
    if let Some(folder) = paths.first().filter(|_| hosts.is_empty() && !has_log) {
        return fail(
            format!("there is no capture in {}", folder.display()),
            "fill it with `wireup collect`, or with a file of `ip addr` and `ip route` for each host",
        );
    }
    gathered.silent.retain(|(name, ..)| !hosts.contains_key(&name.to_lowercase()));
    let mut hosts: Vec<_> = hosts.into_values().collect();
    hosts.sort_by(|a, b| a.0.cmp(&b.0));
    join_short_names(&mut hosts);
    let mut seen = BTreeSet::new();
    for (name, readings) in hosts {
        let host = Captured::new(name, readings)?;
        let addresses = host.capture.interfaces.iter().flat_map(|link| &link.addresses);
        // Tasks that do not name their host are told apart by its addresses.
        if !host.is_unnamed || seen.insert(addresses.map(|it| it.net).collect::<Vec<_>>()) {
            gathered.hosts.push(host);
        }
    }
    attach(besides, &mut gathered, look_at)?;
    Ok(gathered)
}

/// Gives each file to the host that it is named after. One that was named on its own, or a plain
/// `hosts`, is for all hosts, under their own.
fn attach(
    mut files: Vec<File>,
    gathered: &mut Gathered,
    look_at: &mut dyn FnMut(&Path, &str) -> Result<bool>,
) -> Result<()> {
    let names = || gathered.hosts.iter().map(|host| host.capture.host.to_lowercase()).zip(0..);
    let short =
        names().map(|(name, at)| (name.split('.').next().unwrap_or_default().to_owned(), at));
    let places: BTreeMap<String, usize> = short.chain(names()).collect();
    let owner = |file: &File| {
        let stem =
            file.beside.as_ref().map(|(_, stem)| stem.clone()).filter(|stem| !stem.is_empty());
        places.get(&stem.unwrap_or_else(|| folder_name(&file.path)).to_lowercase()).copied()
    };
    files.sort_by_cached_key(|file| owner(file).is_some());
    for file in files {
        let (kind, stem) = file.beside.clone().expect("it is one of those");
        let text = read_text(&file.path)?;
        look_at(&file.path, &text)?;
        let is_for_all = !file.is_found || (kind == Beside::Hosts && ["", "etc"].contains(&&*stem));
        let hosts = match owner(&file) {
            _ if kind == Beside::Hosts && !beside::is_hosts_file(&text) => &mut [],
            Some(at) => &mut gathered.hosts[at..=at],
            None if is_for_all && kind != Beside::Hostname => &mut gathered.hosts[..],
            None => &mut [],
        };
        let placed = |error: ScenarioError| error.in_file(Some(&file.path), "");
        for identity in hosts.iter_mut().map(|host| &mut host.identity) {
            match kind {
                Beside::Hosts => identity.hosts_file = Some(file.path.clone()),
                Beside::Hostname => {
                    identity.hostname = Some(beside::hostname(&text).map_err(placed)?)
                }
                Beside::Env => identity
                    .env_files
                    .push((file.path.clone(), beside::variables(&text).map_err(placed)?)),
            }
        }
        if hosts.is_empty() { &mut gathered.others } else { &mut gathered.files }.push(file.path);
    }
    Ok(())
}

/// `wireup collect` may know a host with its domain, and the other files without.
fn join_short_names(hosts: &mut Vec<(String, Vec<(PathBuf, Reading)>)>) {
    let mut long: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for (at, (name, _)) in hosts.iter().enumerate() {
        if let Some((short, _)) = name.split_once('.') {
            long.entry(short.to_owned()).or_default().push(at);
        }
    }
    for at in 0..hosts.len() {
        if let Some(&[only]) = long.get(&hosts[at].0).map(Vec::as_slice)
            && hosts[only].1.iter().any(|(_, reading)| reading.collected.is_some())
            && hosts[at].1.iter().all(|(_, reading)| reading.collected.is_none())
        {
            let readings = std::mem::take(&mut hosts[at].1);
            hosts[only].1.extend(readings);
        }
    }
    hosts.retain(|(_, readings)| !readings.is_empty());
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let cannot =
        |error| ScenarioError::new(format!("cannot read {}: {error}", folder.display()), "");
    let mut paths = Vec::new();
    for (count, entry) in (1..).zip(folder.read_dir().map_err(cannot)?) {
        at_most(count, MAX_FILES, "files in one folder")?;
        let entry = entry.map_err(cannot)?;
        if !entry.file_name().as_encoded_bytes().starts_with(b".") {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn in_folder(folder: &Path, files: &mut Vec<File>, inner: &mut Vec<PathBuf>) -> Result<()> {
    for path in entries(folder)? {
        let file = File { is_found: true, ..File::named(&path) };
        if path.is_dir() {
            if entries(&path).unwrap_or_default().iter().any(|it| File::named(it).has_kind) {
                inner.push(path);
            }
        // A pipe or a device could keep the reader waiting for ever.
        } else if path.is_file() || (file.has_kind && !path.exists()) {
            files.push(file);
        }
    }
    Ok(())
}

/// Drops a file that was given twice, and tells apart files of one name in several folders.
fn name_apart(files: &mut Vec<File>) {
    files.sort_by(|a, b| (&a.path, a.is_found).cmp(&(&b.path, b.is_found)));
    files.dedup_by(|a, b| a.path == b.path);
    let mut folders: BTreeMap<String, BTreeSet<PathBuf>> = BTreeMap::new();
    for file in files.iter().filter(|file| !file.has_kind) {
        let folder = file.path.parent().unwrap_or(Path::new("")).to_owned();
        folders.entry(file.host.to_lowercase()).or_default().insert(folder);
    }
    for file in files.iter_mut().filter(|file| !file.has_kind) {
        if folders[&file.host.to_lowercase()].len() > 1 {
            file.host = folder_name(&file.path);
        }
    }
}

fn folder_name(file: &Path) -> String {
    let folder = file.parent().and_then(Path::file_name);
    folder.map_or("host".into(), |name| name.to_string_lossy().into_owned())
}

impl File {
    /// Reads `node0.addr.txt`, `node0-route.json`, `node0/addr.txt` or `node0.txt` as a name.
    fn named(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let mut stem = name.trim();
        // Windows adds an extension to a name that has one.
        while let Some((rest, _)) =
            stem.rsplit_once('.').filter(|it| paste::is_any(it.1, &EXTENSIONS))
        {
            stem = rest;
        }
        let (host, last) = stem.rsplit_once(['.', '-', '_']).unwrap_or(("", stem));
        let kind = KINDS.iter().find(|(kind, _)| last.eq_ignore_ascii_case(kind));
        // A copy such as node0.addr.txt.bak is still of node0.
        let copied = KINDS.iter().find_map(|(kind, _)| stem.split_once(&format!(".{kind}.")));
        let beside = Beside::named(last).map(|kind| (kind, host.trim().to_owned()));
        let host = if kind.is_some() { host } else { copied.map_or(stem, |it| it.0) }.trim();
        Self {
            path: path.to_owned(),
            host: if host.is_empty() { folder_name(path) } else { host.to_owned() },
            content: kind.map_or(Content::Any, |kind| kind.1),
            has_kind: kind.is_some(),
            is_found: false,
            beside,
        }
    }

    /// The name of the host that a reading of this file is of.
    fn name_of(&self, reading: &mut Reading, is_alone: bool) -> String {
        // The only task of an `srun -l` is better named by its file.
        let is_trusted =
            !is_alone || reading.collected.is_some() || (!self.has_kind && !reading.is_task);
        reading.is_unnamed &= is_trusted;
        let name = reading.name.take().filter(|_| is_trusted).unwrap_or_else(|| self.host.clone());
        name.replace(|c: char| c.is_whitespace() || c.is_control() || "/*".contains(c), "_")
    }
}
