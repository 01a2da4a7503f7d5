//! The imports of every crate keep to its layers, and form no cycle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use petgraph::graph::{DiGraph, NodeIndex};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A layer to a line, the lowest first. A module imports only from the lines above its own.
const SIM: &[&str] = &[
    "dice digest memory watchdog",
    "held",
    "model",
    "format trace",
    "kernel",
    "engine",
    "external",
    "runner cause",
    "protocols",
    "scenario",
    "sweep shrink check explain",
];
/// These run a model, and know nothing of the file that it came from.
const BLIND_TO_FORMAT: &str = "trace kernel engine";

/// The modules of `protocol` that may name a family.
const KNOW_FAMILIES: &str = "families builtin";

const CRATES: [&str; 6] = ["protocol", "sim", "hosted", "verbs", "real", "cli"];

#[test]
fn no_crate_has_a_cycle_among_its_top_level_modules() {
    let cycles = CRATES.map(|name| (name, Crate::named(name).cycles()));
    assert!(cycles.iter().all(|(_, cycles)| cycles.is_empty()), "{cycles:#?}");
}

#[test]
fn the_simulator_keeps_to_its_layers() {
    let sim = Crate::named("sim");
    let layer = |module: &str| {
        let place = SIM.iter().position(|line| lists(line, module));
        place.unwrap_or_else(|| panic!("add `{module}` to a layer"))
    };
    sim.modules.iter().for_each(|module| _ = layer(module));
    sim.assert_none(|from, to| layer(to) >= layer(from));
    sim.assert_none(|from, to| to == "format" && lists(BLIND_TO_FORMAT, from));
}

#[test]
fn only_the_list_of_built_in_protocols_names_a_family() {
    let protocol = Crate::named("protocol");
    protocol.assert_none(|from, to| lists(KNOW_FAMILIES, to) && !lists(KNOW_FAMILIES, from));
}

#[test]
fn no_source_file_outside_a_stacks_folder_says_its_name() {
    // The last holds the names that Open MPI gives its own components.
    let lists = ["src/builtin.rs", "families/mod.rs", "ompi/advisor/components.rs"];
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut paths: Vec<PathBuf> = CRATES.iter().map(|name| root.join(name).join("src")).collect();
    let mut read = 0;
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if !lists.iter().any(|list| path.ends_with(list)) && !path.ends_with("tests.rs") {
            let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).to_lowercase();
            let words: BTreeSet<&str> = text.split(|c: char| !c.is_alphabetic()).collect();
            for name in wireup_protocol::builtin::stacks().map(|it| it.software().to_lowercase()) {
                let is_own = path.parent().unwrap().ends_with(&name);
                assert!(is_own || !words.contains(&*name), "{} names {name}", path.display());
            }
            read += 1;
        }
    }
    assert!(read > 300, "only {read} files were read");
}

#[test]
fn a_cycle_is_seen_however_it_is_spelt() {
    let cycles = |b: &str| {
        let root = format!(
            "pub use a::Thing; pub use a::*; mod a {{ pub mod inner {{}} use crate::b::Other; }} mod b {{ {b} }}"
        );
        Crate::read(&root, Path::new("")).cycles().len()
    };
    for cyclic in [
        "use crate::a::Thing;",
        "use crate::{Nothing, Thing};",
        "use super::a;",
        "use crate::inner::Thing;",
        "mod inner { fn f() { super::super::a::g() } }",
    ] {
        assert_eq!(cycles(cyclic), 1, "{cyclic}");
    }
    for sound in ["/// [crate::a]\nfn f() {}", "#[cfg(test)] mod tests { use crate::a; }"] {
        assert_eq!(cycles(sound), 0, "{sound}");
    }
}

/// All of `hosted` is in its module `linux`, which therefore counts as its root.
fn source(file: &Path) -> String {
    fs::read_to_string(file).unwrap().replace("crate::linux::", "crate::")
}

fn lists(line: &str, module: &str) -> bool {
    line.split(' ').any(|listed| listed == module)
}

/// What a crate's top-level modules take from its root, outside their tests.
#[derive(Default)]
struct Crate {
    modules: BTreeSet<String>,
    /// Each name that the root re-exports, with the module that it comes from.
    exported: BTreeMap<String, String>,
    /// Each module of the second level, with its parent, in case the root re-exports that with `*`.
    nested: BTreeMap<String, String>,
    /// A module, a name, and the file that uses it.
    uses: BTreeSet<(String, String, PathBuf)>,
}

/// Where some tokens stand.
#[derive(Clone)]
struct Place {
    /// The path of their module, which is empty for the root.
    module: Vec<String>,
    /// Where the files of its own modules are.
    folder: PathBuf,
    file: PathBuf,
}

impl Crate {
    fn named(name: &str) -> Self {
        let root = if name == "hosted" { "src/linux/mod.rs" } else { "src/lib.rs" };
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join(root);
        let found = Self::read(&source(&root), root.parent().unwrap());
        assert!(found.imports().next().is_some(), "no import was found in {name}");
        found
    }

    fn read(root: &str, folder: &Path) -> Self {
        let mut found = Self::default();
        let place = Place { module: Vec::new(), folder: folder.into(), file: "lib.rs".into() };
        found.scan(root.parse().unwrap(), &place);
        found
    }

    fn scan(&mut self, tokens: TokenStream, place: &Place) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        let mut rest = &tokens[..];
        while let [token, after @ ..] = rest {
            rest = after;
            match token {
                TokenTree::Group(group) if group.to_string().replace(' ', "") == "[cfg(test)]" => {
                    rest = &rest[item_len(rest)..];
                }
                TokenTree::Group(group) => self.scan(group.stream(), place),
                _ if is(token, "mod") => {
                    self.enter(&rest[0].to_string(), &rest[1], place);
                    rest = &rest[2..];
                }
                _ if is(token, "use") && place.module.is_empty() => {
                    self.export(&rest[..item_len(rest)]);
                }
                _ if is(token, "crate") || is(token, "super") => {
                    let mut supers = usize::from(is(token, "super"));
                    while rest.len() > 2 && is(&rest[2], "super") {
                        supers += 1;
                        rest = &rest[3..];
                    }
                    if let [colon, _, named, ..] = rest
                        && is(colon, ":")
                        && let Some(top) = place.module.first()
                        && (supers == 0 || supers == place.module.len())
                    {
                        let used = |name| (top.clone(), name, place.file.clone());
                        self.uses.extend(first_names(named).into_iter().map(used));
                    }
                }
                _ => {}
            }
        }
    }

    fn enter(&mut self, name: &str, body: &TokenTree, outer: &Place) {
        let mut place = outer.clone();
        place.module.push(name.to_owned());
        place.folder.push(name);
        self.modules.insert(place.module[0].clone());
        if let [parent] = &outer.module[..] {
            self.nested.insert(name.to_owned(), parent.clone());
        }
        if let TokenTree::Group(inline) = body {
            return self.scan(inline.stream(), &place);
        }
        let alone = place.folder.with_extension("rs");
        place.file = if alone.exists() { alone } else { place.folder.join("mod.rs") };
        self.scan(source(&place.file).parse().unwrap(), &place);
    }

    fn export(&mut self, path: &[TokenTree]) {
        let text = TokenStream::from_iter(path.iter().cloned()).to_string();
        let mut words = text
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| !["", "crate", "self"].contains(word));
        let module = words.next().unwrap();
        self.exported.extend(words.map(|name| (name.to_owned(), module.to_owned())));
    }

    /// Each from one module to another, with the file.
    fn imports(&self) -> impl Iterator<Item = (&str, &str, &Path)> {
        self.uses.iter().filter_map(|(from, name, file)| {
            let to =
                self.modules.get(name).or(self.exported.get(name)).or(self.nested.get(name))?;
            (to != from && self.modules.contains(to)).then_some((&**from, &**to, &**file))
        })
    }

    /// The imports that make up each cycle.
    fn cycles(&self) -> Vec<String> {
        let node = |name: &str| {
            NodeIndex::new(self.modules.iter().position(|module| module == name).unwrap())
        };
        let edges: BTreeSet<_> = self.imports().map(|(from, to, _)| (from, to)).collect();
        let graph = DiGraph::<(), ()>::from_edges(edges.iter().map(|&(a, b)| (node(a), node(b))));
        let described = |cycle: Vec<NodeIndex>| {
            let within =
                edges.iter().filter(|(a, b)| cycle.contains(&node(a)) && cycle.contains(&node(b)));
            within.map(|(from, to)| format!("{from} -> {to}")).collect::<Vec<_>>().join(", ")
        };
        let components = petgraph::algo::kosaraju_scc(&graph).into_iter();
        components.filter(|component| component.len() > 1).map(described).collect()
    }

    #[track_caller]
    fn assert_none(&self, is_forbidden: impl Fn(&str, &str) -> bool) {
        let forbidden = self.imports().filter(|(from, to, _)| is_forbidden(from, to));
        let found: BTreeSet<_> =
            forbidden.map(|(_, to, file)| format!("{} imports {to}", file.display())).collect();
        assert!(found.is_empty(), "{found:#?}");
    }
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}

/// How many tokens there are up to the end of the first item.
fn item_len(tokens: &[TokenTree]) -> usize {
    let ends = |token: &TokenTree| match token {
        TokenTree::Group(group) => group.delimiter() == Delimiter::Brace,
        _ => is(token, ";"),
    };
    tokens.iter().position(ends).map_or(tokens.len(), |last| last + 1)
}

/// `a` of `a`, and `a` and `c` of `{a::b, c}`.
fn first_names(token: &TokenTree) -> Vec<String> {
    let TokenTree::Group(list) = token else { return vec![token.to_string()] };
    let tokens: Vec<TokenTree> = list.stream().into_iter().collect();
    let items = tokens.split(|token| is(token, ","));
    items.filter_map(|item| item.first()).map(ToString::to_string).collect()
}
