//! `wireup explain` and `wireup collect`, as a user or a script sees them.

mod advice;
mod collect;
mod honesty;
mod input;
mod lab_sites;
mod logs;
mod recordings;
mod sites;
mod stacks;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

const PROFILES: [&str; 3] = ["ompi-4", "ompi-5", "ompi-5-weighted"];
/// Their failure is in the switches, and so in no capture.
const UNSEEN: [&str; 2] = ["mtu-mismatch", "two-rails-cables-swapped-strict-rpf"];
const EXCLUDE: [&str; 3] = ["--mca", "btl_tcp_if_exclude", "lo,mgmt0"];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn recording(name: &str) -> PathBuf {
    root().join("scenarios/recordings").join(name)
}

fn wireup(command: &str) -> Command {
    let mut wireup = Command::new(env!("CARGO_BIN_EXE_wireup"));
    wireup.current_dir(root()).env_clear().env("HOME", root().join("docs")).arg(command);
    wireup
}

fn explain(path: impl AsRef<Path>, args: &[&str]) -> Command {
    let mut command = wireup("explain");
    command.arg(path.as_ref()).args(args);
    command
}

/// The exit status, and stdout followed by stderr.
fn text(command: &mut Command) -> (i32, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

fn json(command: &mut Command) -> Value {
    // The flag must come before a launcher's command.
    let has_flag = command.get_args().any(|arg| arg == "--json");
    let (status, output) = text(command.args((!has_flag).then_some("--json")));
    let result: Value = serde_json::from_str(&output).unwrap_or_else(|_| panic!("{output}"));
    let kinds = result["profiles"].as_object().into_iter().flatten().map(|(_, it)| &it["kind"]);
    let fails = kinds.clone().any(|kind| !kind.is_null() && kind != "unknown");
    let is_unknown = !fails && kinds.clone().any(|kind| kind == "unknown");
    assert_eq!(
        status,
        if is_unknown { 4 } else { i32::from(result["passed"] == false) },
        "{output}"
    );
    result
}

fn folder<N: AsRef<Path>, T: AsRef<[u8]>>(files: impl IntoIterator<Item = (N, T)>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.into_iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    folder
}

/// A recording's routes and one form of its addresses.
fn captures(name: &str, form: &str) -> TempDir {
    let names = fs::read_dir(recording(name))
        .unwrap()
        .map(|it| it.unwrap().file_name().into_string().unwrap());
    let wanted = names.filter(|file| file.ends_with(form) || file.contains(".route"));
    folder(wanted.map(|file| (file.clone(), fs::read(recording(name).join(file)).unwrap())))
}

fn flags(settings: &Value) -> Vec<&str> {
    settings
        .as_object()
        .unwrap()
        .iter()
        .flat_map(|(key, value)| ["--mca", key, value.as_str().unwrap()])
        .collect()
}

fn observed(name: &str) -> Value {
    serde_json::from_slice(&fs::read(recording(name).join("observed.json")).unwrap()).unwrap()
}

fn as_recorded(name: &str, args: &[&str]) -> Value {
    json(explain(recording(name), &flags(&observed(name)["mca"])).args(args))
}

#[track_caller]
fn assert_has(whole: &(impl ToString + ?Sized), part: &str) {
    assert!(whole.to_string().contains(part), "{}\nlacks: {part}", whole.to_string());
}

/// Hosts `n1` and up, each with loopback and what `more` gives for its number.
fn hosts(count: u32, more: impl Fn(u32) -> String) -> TempDir {
    folder(
        (1..=count)
            .map(|n| (format!("n{n}.addr.txt"), format!("lo UNKNOWN 127.0.0.1/8\n{}", more(n)))),
    )
}

fn address_pairs(links: &Value) -> Vec<[&str; 2]> {
    let pairs = links
        .as_array()
        .unwrap()
        .iter()
        .map(|link| ["a_addr", "b_addr"].map(|end| link[end].as_str().unwrap()));
    let mut pairs: Vec<_> = pairs.map(|[a, b]| [a.min(b), a.max(b)]).collect();
    pairs.sort_unstable();
    pairs
}
