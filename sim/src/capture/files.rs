//! From folders and files to hosts: which files are captures, and whose.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::link::{self, Source};
use super::{Capture, Content, Extras, add_routes, read};
use crate::scenario::error::{Result, ScenarioError, at_most, fail};
use crate::scenario::spec::HostSpec;

const MAX_HOSTS: u64 = 100_000;
const MAX_FILES: u64 = 1_000_000;
/// Interfaces and routes of all hosts together.
const MAX_ENTRIES: u64 = 1 << 22;
const EXTENSIONS: [&str; 4] = ["json", "txt", "log", "out"];
const KINDS: [(&str, Content); 4] = [
    ("wireup", Content::Addresses),
    ("addr", Content::Addresses),
    ("route", Content::Routes),
    ("route6", Content::Ipv6Routes),
];

/// A host, and how much is known of it.
#[derive(Debug)]
pub(crate) struct Captured {
    pub(crate) spec: HostSpec,
    pub(crate) source: Source,
    pub(crate) has_routes: bool,
    pub(crate) extras: Option<Extras>,
}

struct File {
    path: PathBuf,
    host: String,
    content: Content,
    /// Of two files with the same content for one host, the lower is read.
    preference: usize,
}

/// The hosts in order of name. What was passed over, and might matter, is added to `warnings`.
pub(crate) fn gather(paths: &[&Path], warnings: &mut Vec<String>) -> Result<Vec<Captured>> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            files.extend(in_folder(path, warnings)?);
        } else {
            files.push(File::named(path));
        }
    }
    let mut hosts: BTreeMap<String, (PathBuf, Capture)> = BTreeMap::new();
    let (mut silent, mut entries) = (Vec::new(), 0);
    for file in one_of_each(files) {
        let captures = read(&file.path, file.content)?;
        let is_alone = captures.len() == 1;
        for mut capture in captures {
            // The only task of an `srun -l` is better named by its file.
            let own = capture.name.take().filter(|_| {
                !is_alone
                    || capture.extras.is_some()
                    || (file.content == Content::Any && !capture.is_task)
            });
            let name = own
                .unwrap_or_else(|| file.host.clone())
                .replace(|c: char| c.is_whitespace() || c.is_control() || "/*".contains(c), "_");
            if capture.is_empty() {
                silent.push((name, file.path.clone(), capture.first_line));
                continue;
            }
            entries += (capture.links.len() + capture.routes.len()) as u64;
            at_most(entries, MAX_ENTRIES, "interfaces and routes")?;
            capture.name = Some(name.clone());
            let known = hosts
                .entry(name.to_lowercase())
                .or_insert_with(|| (file.path.clone(), Capture::default()));
            // Tasks that share a host print the same.
            if !(capture.is_task && known.1.is_task && known.0 == file.path) {
                merge(known, capture, &file.path)?;
            }
            at_most(hosts.len() as u64, MAX_HOSTS, "hosts")?;
        }
    }
    let is_heard = |name: &str| hosts.contains_key(&name.to_lowercase());
    warnings.extend(silent.into_iter().filter(|(name, ..)| !is_heard(name)).map(
        |(name, path, said)| format!("{} has no capture from {name}, only: {said}", path.display()),
    ));
    let mut hosts: Vec<_> = hosts.into_values().collect();
    hosts.sort_by(|a, b| a.1.name.cmp(&b.1.name));
    let mut seen = BTreeSet::new();
    let mut captured = Vec::new();
    for (path, capture) in hosts {
        let is_task = capture.is_task;
        let host = finish(capture).map_err(|error| error.in_file(Some(&path), ""))?;
        let addresses: Vec<_> =
            host.spec.interfaces.iter().map(|interface| interface.addrs.clone()).collect();
        // Tasks that do not name their host are told apart by its addresses.
        if !is_task || seen.insert(addresses) {
            captured.push(host);
        }
    }
    Ok(captured)
}

fn merge((first, known): &mut (PathBuf, Capture), mut capture: Capture, path: &Path) -> Result<()> {
    if !capture.links.is_empty() {
        if !known.links.is_empty() {
            let name = capture.name.unwrap_or_default();
            return fail(
                format!(
                    "{} and {} both hold the interfaces of {name}",
                    first.display(),
                    path.display()
                ),
                "keep one of them, or if they are of two hosts, name them apart",
            );
        }
        *first = path.to_owned();
        known.name = capture.name.take();
        (known.links, known.extras, known.is_task) =
            (capture.links, capture.extras, capture.is_task);
    }
    known.name = known.name.take().or(capture.name);

    known.routes.append(&mut capture.routes);
    Ok(())
}

fn finish(Capture { name, links, mut routes, extras, .. }: Capture) -> Result<Captured> {
    let name = name.unwrap_or_default();
    let Some(source) = links.first().map(|link| link.source) else {
        return fail(
            format!("there are routes for {name}, but no addresses"),
            format!("save its `ip addr` as {name}.addr.txt"),
        );
    };
    let mut spec =
        HostSpec { name, interfaces: link::interfaces(&links, &routes)?, ..HostSpec::default() };
    if let Some(extras) = &extras {
        (spec.limits, spec.big_endian) = (extras.limits, extras.big_endian);
    }
    if source == Source::Ifconfig {
        // It hides the addresses that have no label, which a route may yet prefer.
        let shown = |src: String| {
            spec.interfaces.iter().flat_map(|i| &i.addrs).any(|addr| addr.starts_with(&src))
        };
        routes
            .iter_mut()
            .for_each(|route| route.src = route.src.filter(|src| shown(format!("{src}/"))));
    }
    // An empty table is more likely a command that failed than a host without routes.
    let has_routes = !routes.is_empty();
    if has_routes {
        add_routes(&mut spec, routes);
    }
    Ok(Captured { spec, source, has_routes, extras })
}

fn in_folder(folder: &Path, warnings: &mut Vec<String>) -> Result<Vec<File>> {
    let cannot =
        |error| ScenarioError::new(format!("cannot read {}: {error}", folder.display()), "");
    let (mut files, mut near) = (Vec::new(), BTreeMap::new());
    for (count, entry) in (1..).zip(folder.read_dir().map_err(cannot)?) {
        at_most(count, MAX_FILES, "files in one folder")?;
        let path = entry.map_err(cannot)?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        if name.starts_with('.') || path.is_dir() {
            continue;
        }
        let file = File::named(&path);
        let kinds = || KINDS.iter().map(|(kind, _)| format!(".{kind}"));
        if file.content != Content::Any && kinds().any(|kind| name.contains(&kind)) {
            files.push(file);
        } else if let Some((host, _)) = name.split_once(".addr") {
            near.insert(host.to_owned(), path);
        }
    }
    if files.is_empty() {
        return fail(
            format!("there is no capture in {}", folder.display()),
            "fill it with `wireup collect`, or name its files HOST.addr.txt or HOST.addr.json, or give the files themselves, one for each host",
        );
    }
    files.iter().for_each(|file| _ = near.remove(&file.host.to_lowercase()));
    warnings.extend(near.values().map(|path| {
        format!(
            "{} was not read, since its name does not end in .addr.txt or .addr.json",
            path.display()
        )
    }));
    Ok(files)
}

/// Drops a host's text where there is JSON too, and tells apart files of one name in several folders.
fn one_of_each(mut files: Vec<File>) -> Vec<File> {
    files.sort_by(|a, b| (a.preference, &a.path).cmp(&(b.preference, &b.path)));
    let mut places: BTreeMap<(String, Content), BTreeSet<PathBuf>> = BTreeMap::new();
    let mut collected = BTreeSet::new();
    files.retain(|file| {
        let (host, folder) = (file.host.to_lowercase(), file.folder().to_owned());
        if collected.contains(&(host.clone(), folder.clone())) {
            return false;
        }
        collected.extend((file.preference == 0).then(|| (host.clone(), folder.clone())));
        places.entry((host, file.content)).or_default().insert(folder)
            || file.content == Content::Any
    });
    files.dedup_by(|a, b| a.path == b.path);
    for file in files.iter_mut().filter(|file| file.content == Content::Any) {
        if places[&(file.host.to_lowercase(), file.content)].len() > 1 {
            file.host = folder_name(&file.path);
        }
    }
    files
}

fn folder_name(file: &Path) -> String {
    let folder = file.parent().and_then(Path::file_name);
    folder.map_or("host".into(), |name| name.to_string_lossy().into_owned())
}

impl File {
    /// Reads `node0.addr.txt`, `node0-route.json`, `node0/addr.txt` or `node0.txt` as a name.
    fn named(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let (mut stem, mut is_json) = (name.trim(), false);
        // Windows adds an extension to a name that has one.
        while let Some((rest, end)) =
            stem.rsplit_once('.').filter(|(_, end)| super::paste::is_any(end, &EXTENSIONS))
        {
            (stem, is_json) = (rest, end.eq_ignore_ascii_case("json"));
        }
        let (host, last) = stem.rsplit_once(['.', '-', '_']).unwrap_or(("", stem));
        let kind = KINDS.iter().position(|(kind, _)| last.eq_ignore_ascii_case(kind));
        let host = if kind.is_some() { host } else { stem }.trim();
        Self {
            path: path.to_owned(),
            host: if host.is_empty() { folder_name(path) } else { host.to_owned() },
            content: kind.map_or(Content::Any, |kind| KINDS[kind].1),
            preference: if kind == Some(0) { 0 } else { 1 + usize::from(!is_json) },
        }
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }
}
