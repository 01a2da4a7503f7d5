//! What the first release wrote and printed. The files in `tests/stored` are never made anew.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::folder::Folder;

/// A folder with a copy of them.
fn stored() -> Folder {
    let folder = Folder::new();
    let copy = concat!("cp -R '", env!("CARGO_MANIFEST_DIR"), "/tests/stored/.' .");
    assert!(folder.command(copy, "--version").output().unwrap().status.success());
    folder
}

fn json(folder: &Folder, line: &str) -> Value {
    let ended = folder.wireup(&format!("{line} --json"));
    serde_json::from_str(&ended.stdout).unwrap_or_else(|_| panic!("{line}: {ended:?}"))
}

#[test]
fn a_shrunk_file_still_fails() {
    assert_eq!(json(&stored(), "run shrunk.toml")["outcome"], "hang");
}

#[test]
fn a_shard_keeps_its_failures() {
    let merged = json(&stored(), "merge failing");
    assert_eq!(merged["failing_seeds"], serde_json::json!([4, 11]));
    assert_eq!(merged["scenarios"][0]["causes"][1]["seed"], 11);
    assert_eq!(merged["digest"], "47e9c0fe2d3e7998");
}

#[test]
fn a_recording_of_robust_replays_and_is_drawn() {
    for line in ["replay recording", "report recording --out page.html"] {
        let result = json(&stored(), line);
        assert!(result["passed"] == true && result["link_count"] == 1, "{result}");
    }
}

#[test]
fn a_shrunk_counterexample_has_no_idle_step() {
    let folder = Folder::new();
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../scenarios/mpich-v/crossed-dial.toml");
    folder.wireup(&format!("check '{file}' --profile ompi-4 --faults 1 --out bug.toml"));
    folder.wireup("shrink bug.toml --out small.toml").passed();
    let ended = folder.wireup("run small.toml");
    assert!(ended.status == Some(1) && !ended.stdout.contains("could not happen"), "{ended:?}");
}

fn add_keys(path: &str, value: &Value, keys: &mut BTreeSet<String>) {
    keys.insert(path.to_owned());
    for item in value.as_array().into_iter().flatten() {
        add_keys(path, item, keys);
    }
    for (key, item) in value.as_object().into_iter().flatten() {
        add_keys(&format!("{path}.{key}"), item, keys);
    }
}

#[test]
fn json_and_traces_keep_their_keys() {
    let (folder, mut keys) = (stored(), BTreeSet::new());
    let scenarios = format!("'{}/../scenarios'", env!("CARGO_MANIFEST_DIR"));
    let lines = [
        "init".to_owned(),
        "list".to_owned(),
        "collect --out hosts".to_owned(),
        "run job.toml".to_owned(),
        "run shrunk.toml --trace 0.jsonl".to_owned(),
        format!("run {scenarios}/interfaces/docker0.toml --trace 1.jsonl"),
        format!("run {scenarios}/recordings/two-rails/scenario.toml --trace 2.jsonl"),
        format!("check {scenarios}/mpich-v/crossed-dial.toml"),
        format!(
            "explain {scenarios}/recordings/docker0-same-address --mca btl_tcp_if_exclude lo,mgmt0 --ignore-environment --profile ompi-4"
        ),
        "merge failing".to_owned(),
        "shrink shrunk.toml --out small.toml".to_owned(),
        "replay recording".to_owned(),
        "replay recording --profile ompi-4".to_owned(),
    ];
    for line in &lines {
        add_keys(line.split(' ').next().unwrap(), &json(&folder, line), &mut keys);
    }
    for line in (0..3).map(|n| folder.read(&format!("{n}.jsonl"))).collect::<String>().lines() {
        add_keys("trace", &serde_json::from_str(line).unwrap(), &mut keys);
    }
    let promised = folder.read("keys.txt");
    let lost: Vec<_> = promised.lines().filter(|&key| !keys.contains(key)).collect();
    assert!(lost.is_empty(), "{lost:#?}");
}
