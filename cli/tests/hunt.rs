//! `wireup sweep`, `merge` and `shrink`, as a user runs them.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

const CHAOS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scenarios/chaos/chaos.toml");

/// A folder that holds `chaos.toml`.
fn folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::copy(CHAOS, folder.path().join("chaos.toml")).unwrap();
    folder
}

fn command(folder: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wireup"));
    command.current_dir(folder).args(arguments.split(' ')).env_clear();
    command
}

fn wireup(folder: &TempDir, arguments: &str) -> Output {
    command(folder, arguments).output().unwrap()
}

fn json(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

fn refusal(output: Output) -> String {
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_sweep_leaves_one_failing_file_and_a_replay_for_each_cause() {
    let folder = folder();
    let output = wireup(
        &folder,
        "sweep . --seeds 0..30 --profile ompi-4 --out found --junit out.xml --json",
    );
    let result = json(&output);
    assert_eq!(
        (output.status.code(), &result["passed"], &result["runs"]),
        (Some(1), &false.into(), &30.into())
    );
    assert_eq!(result["examples"]["hang"], result["failing_seeds"][0]);
    let causes = result["scenarios"][0]["causes"].as_array().unwrap();
    assert_eq!(fs::read_dir(folder.path().join("found/failures")).unwrap().count(), causes.len());
    for cause in causes {
        let replay = cause["replay"].as_str().unwrap().strip_prefix("wireup ").unwrap();
        assert_eq!(wireup(&folder, replay).status.code(), Some(1));
        assert_eq!(
            wireup(&folder, &format!("run {}", cause["shrunk"].as_str().unwrap())).status.code(),
            Some(1)
        );
    }
    let junit = fs::read_to_string(folder.path().join("out.xml")).unwrap();
    assert_eq!(junit.matches("replay: ").count(), causes.len(), "{junit}");
    let told = String::from_utf8_lossy(&output.stderr);
    assert_eq!(told.matches("found in ./chaos.toml, seed ").count(), causes.len(), "{told}");
    let again = wireup(&folder, "sweep . --seeds 0..30 --profile ompi-4 --out found --json");
    assert_eq!(json(&again), result, "its own findings are not swept");
}

#[test]
fn a_files_name_stays_text_in_junit() {
    let folder = folder();
    fs::rename(folder.path().join("chaos.toml"), folder.path().join("<a>&\"\u{1b}.toml")).unwrap();
    assert!(wireup(&folder, "sweep . --seeds 0..1 --junit out.xml").status.success());
    let junit = fs::read_to_string(folder.path().join("out.xml")).unwrap();
    assert!(junit.contains("classname=\"&lt;a&gt;&amp;&quot;\u{fffd}\""), "{junit}");
}

/// Two ranks, of which one dies if `crashes`.
fn write_job(folder: &TempDir, name: &str, crashes: bool) {
    let faults = if crashes { "faults = [{ kind = 'crash', rank = 1 }]" } else { "" };
    let nic = "{ name = 'eth0', addrs = ['10.0.0.1/24'] }";
    let hosts = format!("hosts = [{{ name = 'node', count = 2, interfaces = [{nic}] }}]");
    fs::write(folder.path().join(name), format!("protocol.name = 'tcp'\n{hosts}\n{faults}"))
        .unwrap();
}

#[test]
fn a_junit_case_keeps_its_name_and_passes_only_if_all_its_runs_do() {
    let folder = folder();
    let junit = |crashes, flags: &str| {
        write_job(&folder, "ring.v2.toml", crashes);
        let output = wireup(&folder, &format!("sweep ./ring.v2.toml --junit out.xml {flags}"));
        (output.status.code().unwrap(), fs::read_to_string(folder.path().join("out.xml")).unwrap())
    };
    let case = r#"<testcase classname="ring_v2" name="robust: all seeds""#;
    let (status, xml) = junit(false, "--seeds 0..2");
    assert!(status == 0 && xml.contains(&format!("{case}/>")), "{xml}");
    assert!(xml.contains(r#"tests="1" failures="0" errors="0" skipped="0""#), "{xml}");
    let (status, xml) = junit(true, "--seeds 0..2");
    assert!(status == 1 && xml.contains(&format!("{case}>")), "{xml}");
    assert!(xml.contains(">2 of 2 runs failed\n"), "{xml}");
    let (status, xml) = junit(true, "--seeds 0..1 --shard 3/8");
    assert!(status == 2 && xml.contains("<skipped ") && !xml.contains("/>"), "{xml}");
}

#[test]
fn a_finding_that_was_edited_is_kept() {
    let folder = folder();
    write_job(&folder, "job.toml", true);
    let shrunk = |flags: &str| {
        let result = json(&wireup(&folder, &format!("sweep job.toml --out found --json {flags}")));
        result["scenarios"][0]["causes"][0]["shrunk"].as_str().map(|path| folder.path().join(path))
    };
    let path = shrunk("--seeds 0..2 --shard 1/2").unwrap();
    assert_eq!(shrunk("--seeds 0..2 --shard 0/2").as_ref(), Some(&path));
    let unedited = fs::read_to_string(&path).unwrap();
    assert!(unedited.contains("Shrunk from seed 0"), "{unedited}");
    for edited in [format!("# A note.\n{unedited}"), format!("{unedited}# A note.\n")] {
        fs::write(&path, &edited).unwrap();
        assert_eq!(shrunk("--seeds 0..2 --shard 0/2"), None);
        assert_eq!(wireup(&folder, "merge found").status.code(), Some(1));
        assert_eq!(fs::read_to_string(&path).unwrap(), edited);
    }
    shrunk("--seeds 0..2 --shard 0/2 --force");
    assert_eq!(fs::read_to_string(&path).unwrap(), unedited);
}

#[test]
fn shrink_says_whether_it_wrote_a_failing_file() {
    let folder = folder();
    let seed = &json(&wireup(&folder, "sweep chaos.toml --seeds 0..30 --profile ompi-4 --json"))["failing_seeds"]
        [0];
    assert_eq!(
        wireup(&folder, &format!("shrink chaos.toml --seed {seed} --out small.toml")).status.code(),
        Some(1)
    );
    assert!(!folder.path().join("small.toml").exists());
    assert!(
        wireup(
            &folder,
            &format!("shrink chaos.toml --seed {seed} --out small.toml --profile ompi-4")
        )
        .status
        .success()
    );
    assert_eq!(json(&wireup(&folder, "run small.toml --json"))["outcome"], "hang");
}

#[test]
fn merge_names_missing_duplicate_and_mismatched_shards() {
    let folder = folder();
    let path = |name: &str| folder.path().join("out").join(name);
    let shard = |index: u32, more: &str| {
        let mut command = command(&folder, &format!("sweep chaos.toml --out out --seeds {more}"));
        assert!(
            command
                .env("SLURM_PROCID", index.to_string())
                .env("SLURM_STEP_NUM_TASKS", "3")
                .output()
                .unwrap()
                .status
                .success()
        );
    };
    shard(0, "0..12");
    shard(2, "0..12");
    assert!(refusal(wireup(&folder, "merge out")).contains("shard 1/3 is missing"));
    shard(1, "0..13");
    assert!(
        refusal(wireup(&folder, "merge out"))
            .contains("shard-1-of-3.json is not from the same sweep")
    );
    assert!(
        refusal(wireup(&folder, "sweep chaos.toml --out out --seeds 0..12 --shard 1/3"))
            .contains("its seeds are 0..13")
    );
    fs::remove_file(path("shard-1-of-3.json")).unwrap();
    shard(1, "0..12");
    assert_eq!(
        json(&wireup(&folder, "merge out --json")),
        json(&wireup(&folder, "sweep chaos.toml --seeds 0..12 --json"))
    );

    let text = fs::read_to_string(path("shard-2-of-3.json")).unwrap();
    for (copy, complaint) in [
        (text.clone(), "shard 2/3 is there twice: shard-2-of-3.json and shard-copy.json"),
        (text[..50].to_owned(), "shard-copy.json: it is damaged"),
        (text.replacen("\"format\":1", "\"format\":9", 1), "format 9"),
        (text.replacen("\"runs\":4", "\"runs\":5", 1), "do not add up"),
    ] {
        fs::write(path("shard-copy.json"), copy).unwrap();
        assert!(refusal(wireup(&folder, "merge out")).contains(complaint), "{complaint}");
    }
}

#[test]
fn bad_ranges_and_shards_are_refused() {
    let folder = folder();
    for flags in ["--seeds 5..5", "--seeds 100", "--shard 4/4", "--jobs 0"] {
        assert!(
            refusal(wireup(&folder, &format!("sweep chaos.toml {flags}")))
                .contains(flags.split(' ').next().unwrap())
        );
    }
}

fn saved_runs(shard: &Path) -> Option<u64> {
    serde_json::from_slice::<Value>(&fs::read(shard).ok()?).ok()?["scenarios"][0]["tally"]["runs"]
        .as_u64()
}

/// Starts a sweep, and waits until it has saved some runs.
fn under_way(folder: &TempDir, arguments: &str) -> Child {
    let child =
        command(folder, arguments).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let has_saved = |_: &u32| {
        std::thread::sleep(Duration::from_millis(10));
        saved_runs(&folder.path().join("out/shard-0-of-1.json")).is_some_and(|runs| runs > 0)
    };
    (0..6000).find(has_saved);
    child
}

#[test]
fn a_killed_sweep_resumes_to_the_same_result() {
    let folder = folder();
    let mut child = under_way(&folder, "sweep chaos.toml --seeds 0..300 --jobs 1 --out out");
    child.kill().unwrap();
    child.wait().unwrap();
    let resumed = wireup(&folder, "sweep chaos.toml --seeds 0..300 --out out --json");
    assert!(String::from_utf8_lossy(&resumed.stderr).contains("resuming"));
    assert_eq!(json(&resumed), json(&wireup(&folder, "sweep chaos.toml --seeds 0..300 --json")));
}

#[cfg(unix)]
#[test]
fn ctrl_c_prints_what_there_is() {
    use rustix::process::{Pid, Signal, kill_process};
    let folder = folder();
    let child = under_way(&folder, "sweep chaos.toml --seeds 0..1000000000 --out out --json");
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    let output = child.wait_with_output().unwrap();
    let result = json(&output);
    assert_eq!(
        (output.status.code(), &result["complete"], &result["passed"]),
        (Some(130), &false.into(), &false.into())
    );
    assert_eq!(
        result["runs"].as_u64().filter(|&runs| runs > 0),
        saved_runs(&folder.path().join("out/shard-0-of-1.json"))
    );
    assert!(refusal(wireup(&folder, "merge out")).contains("shard-0-of-1.json is unfinished"));
}

#[cfg(unix)]
#[test]
fn two_signals_at_once_count_as_one() {
    use rustix::process::{Pid, Signal, kill_process};
    let folder = folder();
    let child = under_way(&folder, "sweep chaos.toml --seeds 0..1000000000 --out out --json");
    // They differ, since the kernel would merge two of one kind.
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(130), "{output:?}");
    assert_eq!(json(&output)["complete"], false);
}

#[test]
fn stored_shards_of_format_1_still_merge() {
    let folder = TempDir::new().unwrap();
    for name in ["shard-0-of-2.json", "shard-1-of-2.json"] {
        let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/shards").join(name);
        fs::copy(stored, folder.path().join(name)).unwrap();
    }
    let result = json(&wireup(&folder, "merge . --json"));
    assert_eq!(
        (&result["outcomes"]["hang"], &result["digest"]),
        (&10.into(), &"b5208f3cc9d509bb".into())
    );
}

#[test]
fn a_sweep_runs_even_if_the_system_refuses_it_threads() {
    let (folder, sweep) = (folder(), "sweep chaos.toml --seeds 0..5 --jobs 2 --json");
    // No stack of this size can be had.
    let starved =
        command(&folder, sweep).env("RUST_MIN_STACK", (1u64 << 60).to_string()).output().unwrap();
    assert_eq!(json(&starved), json(&wireup(&folder, sweep)));
}
