//! `--set`, `compare`, `--stop-at`, and the protocols that `init` writes.

use serde_json::Value;

use crate::folder::{Folder, JOB};

fn json(folder: &Folder, line: &str) -> Value {
    let ended = folder.wireup(&format!("{line} --json"));
    serde_json::from_str(&ended.stdout).unwrap_or_else(|_| panic!("{line}: {ended:?}"))
}

#[test]
fn set_changes_any_key_in_every_command_that_reads_a_scenario() {
    let folder = Folder::with_job(JOB);
    let three = "job.toml --set hosts.0.count=3";
    for command in ["run", "report --out page.html", "real --local"] {
        assert_eq!(json(&folder, &format!("{command} {three}"))["link_count"], 3, "{command}");
    }
    assert_eq!(json(&folder, "check job.toml --set expect.links=5")["passed"], false);
    let down = r#"job.toml --set 'faults=[{ kind = "link-down", on = "node1/eth0" }]'"#;
    assert_eq!(json(&folder, &format!("explain {down} --ignore-environment"))["passed"], false);
    let sweep = json(&folder, &format!("sweep {down} --set protocol.deadline=1s --seeds 0..2"));
    let replay = sweep["scenarios"][0]["causes"][0]["replay"].as_str().unwrap();
    assert_eq!(json(&folder, replay.strip_prefix("wireup ").unwrap())["outcome"], "error");
    folder.wireup(&format!("shrink {down} --out small.toml")).passed();
    assert!(folder.read("small.toml").contains("link-down"));
}

#[test]
fn a_bad_change_is_blamed_and_not_the_file() {
    let folder = Folder::with_job(JOB);
    for (flags, told) in [
        ("run job.toml --set hosts.0.cuont=3", "with --set hosts.0.cuont=3: unknown key `cuont`"),
        ("run job.toml --set hosts.1.count=3", "no place in a list of 1"),
        ("run job.toml --set protocol.name.x=3", "is no table"),
        ("run job.toml --set faults.0.kind=reset", "no place in a list of 0"),
        ("run job.toml --set hosts.0=none", "with --set hosts.0=none"),
        ("compare job.toml --profile robust --set protocol.profile=robust,ompi-4", "both"),
        ("compare job.toml --set seed=1,2", "--seeds decides"),
        ("run job.toml --set 'workload.phases=[{idle=\"1h\"}]'", "idle until the time limit"),
        ("run job.toml --set seed", "KEY=VALUE"),
        ("list --set seed=1", "reads none"),
        ("compare job.toml", "nothing to compare"),
    ] {
        folder.wireup(flags).refused(2, told);
    }
    folder.write("job.toml", JOB.replace("count", "cuont"));
    folder.wireup("run job.toml --set seed=1").refused(2, "job.toml:6: unknown key");
}

#[test]
fn compare_fails_only_for_the_worse_and_folders_give_the_same() {
    let folder = Folder::with_job(format!("{JOB}[chaos]\nfaults = [\"crash\"]\n"));
    let compare = |a, b| {
        json(&folder, &format!("compare job.toml --profile {a} --profile {b} --seeds 0..40"))
    };
    let [better, worse] = [compare("ompi-4", "robust"), compare("robust", "ompi-4")];
    assert!(better["passed"] == true && worse["passed"] == false);
    let change = &worse["changes"][0];
    let replay = change["replay"].as_str().unwrap().strip_prefix("wireup ").unwrap();
    assert!(change["from"] == "connected" && json(&folder, replay)["outcome"] == change["to"]);
    for profile in ["robust", "ompi-4"] {
        folder.wireup(&format!("sweep job.toml --profile {profile} --seeds 0..40 --out {profile}"));
    }
    assert_eq!(json(&folder, "compare robust ompi-4"), worse);
    folder.wireup("sweep job.toml --seeds 0..5 --out few");
    folder.wireup("compare robust few").refused(2, "has the seeds 0..5");
}

#[test]
fn a_list_of_values_gives_cost_against_size() {
    let folder = Folder::with_job(JOB);
    let line =
        "compare job.toml --set hosts.0.count=2,4 --set workload.pattern=incast --seeds 0..5";
    let dials = &json(&folder, line)["costs"]["dials"];
    assert!(dials[0]["median"] == 1 && dials[1]["worst"] == 3, "{dials}");
    let plot = format!("dials\n  count=2  1 {}\n  count=4  3 {}\n", "#".repeat(14), "#".repeat(40));
    assert!(folder.wireup(line).passed().contains(&plot));
}

#[test]
fn phases_run_and_replay_on_real_sockets_with_their_costs() {
    let phases =
        r#"workload.phases = [{ pattern = "incast" }, { idle = "300ms", pattern = "ring" }]"#;
    let folder = Folder::with_job(format!("{phases}\n{}", JOB.replace("count = 2", "count = 3")));
    let real = json(&folder, "real job.toml --local --record run");
    assert!(real["link_count"] == 3 && real["costs"]["connect_ns"].as_u64() > Some(300_000_000));
    let replayed = json(&folder, "replay run");
    assert!(replayed["passed"] == true && replayed["costs"] == real["costs"], "{replayed}");
}

#[test]
fn a_stopped_run_shows_states_and_is_not_judged() {
    let folder = Folder::with_job(JOB);
    let text = folder.wireup("run job.toml --stop-at 50us --rank 1").passed();
    assert!(
        text.contains("rank 1 (node1): running")
            && !text.contains("rank 0 (")
            && !text.contains("PASSED")
    );
    assert_eq!(json(&folder, "run job.toml --stop-at 5")["step"], 5);
}

#[test]
fn init_writes_a_whole_protocol_or_nothing() {
    let folder = Folder::new();
    folder.wireup("init --rust mine").passed();
    assert!(folder.read("mine/src/node.rs").contains("continue;"));
    let before = folder.files();
    folder.wireup("init --python mine").refused(2, "job.toml already exists");
    assert_eq!(folder.files(), before);
}

#[test]
fn a_whole_entry_of_a_list_is_replaced_and_not_lost() {
    let folder = Folder::with_job(format!("{JOB}[[faults]]\nkind = \"delay\"\nby = \"1ms\"\n"));
    let result =
        json(&folder, r#"run job.toml --set 'faults.0={kind="link-down",on="node1/eth0"}'"#);
    assert!(result["outcome"] == "error" && result["faults"][0]["kind"] == "link-down", "{result}");
}
