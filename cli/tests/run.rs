//! `wireup run` and `wireup check`, as a user or a script sees them.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};

const DOCKER0: &str = "scenarios/interfaces/docker0.toml";
const LOSSY: &str = "scenarios/robust/lossy-network.toml";

const SOUND: &str = r#"[protocol]
name = "tcp"

[[hosts]]
name = "node"
count = 2
interfaces = [{ name = "eth0", addrs = ["10.0.0.1/24"] }]
"#;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wireup"));
    command.current_dir(root()).arg("run").args(args);
    command
}

/// The exit status, stdout and stderr.
fn finish(command: &mut Command) -> (i32, String, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

fn run(args: &[&str]) -> (i32, String, String) {
    finish(&mut command(args))
}

/// Runs `job.toml` in a folder that holds only these files.
fn run_files(files: &[(&str, &str)]) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    finish(command(&["job.toml"]).current_dir(&folder))
}

#[test]
fn the_docker0_summary_says_that_the_dial_never_left_its_host() {
    let (status, summary, stderr) = run(&[DOCKER0]);
    assert_eq!((status, &*stderr), (0, ""));
    assert!(summary.contains("to 172.17.0.1 never left its host"), "{summary}");
}

#[test]
fn a_cause_that_many_pairs_share_is_told_once() {
    let docker0 = r#"{ name = "docker0", addrs = ["172.17.0.1/16"], same_on_all_hosts = true }]"#;
    let job =
        SOUND.replace("\"tcp\"", "\"tcp\"\nprofile = \"ompi-4\"").replace("count = 2", "count = 4");
    let job = job.replace("\"] }]", &format!("\"] }}, {docker0}"));
    let (status, summary, _) = run_files(&[("job.toml", &job)]);
    assert_eq!((status, summary.matches("waits for").count()), (1, 1), "{summary}");
    assert!(summary.contains("likewise 0 -> 2, 0 -> 3, 1 -> 0, 1 -> 2 and 7 more"), "{summary}");
}

#[test]
fn the_first_guide_shows_what_its_command_prints() {
    let guide = fs::read_to_string(root().join("docs/guides/first-scenario.md")).unwrap();
    // The headline holds a time, which follows the random draws.
    for line in run(&[DOCKER0]).1.lines().filter(|line| !line.starts_with("hang: ")) {
        assert!(guide.contains(line), "the guide lacks: {line}");
    }
}

#[test]
fn an_unmet_expectation_exits_with_1() {
    let (status, summary, _) = run(&[DOCKER0, "--profile", "robust"]);
    assert_eq!(status, 1);
    assert!(summary.contains("10.0.0.1 (eth0) - 10.0.0.2 (eth0)"), "{summary}");
    assert!(summary.ends_with("FAILED: expected hang, got connected\n"), "{summary}");
}

#[test]
fn bad_usage_exits_with_2() {
    for (args, told) in [
        (&["missing.toml"][..], "cannot read missing.toml"),
        (&[DOCKER0, "--profile", "ompi4"], "ompi-4"),
        (&[DOCKER0, "--engine", "steam"], "turmoil"),
        (&[DOCKER0, "--seed", "x"], "--seed"),
        (&[DOCKER0, "--trace", "missing/trace.jsonl"], "cannot write missing/trace.jsonl"),
    ] {
        let (status, stdout, stderr) = run(args);
        assert_eq!((status, &*stdout), (2, ""), "{args:?}");
        assert!(stderr.contains(told), "{stderr}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_exits_with_3() {
    let (status, _, stderr) = run(&[DOCKER0, "--trace", "/dev/full"]);
    assert_eq!(status, 3);
    assert!(stderr.contains("cannot write /dev/full"), "{stderr}");
}

#[test]
fn json_is_one_object_even_with_logs_on() {
    let (status, stdout, _) =
        run(&["scenarios/robust/dead-rail.toml", "--json", "--seed", "7", "-v"]);
    assert_eq!(status, 0);
    let result: Value = serde_json::from_str(&stdout).unwrap();
    let expected = json!({
        "format": 1, "seed": 7, "engine": "turmoil", "protocol": "tcp", "profile": "robust",
        "outcome": "connected", "passed": true, "link_count": 1, "failures": [], "violations": [],
        "links": [{"a": 0, "b": 1, "transport": "tcp", "a_addr": "10.1.0.1", "b_addr": "10.1.0.2"}],
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&result[key], value, "{key}");
    }
    assert!(result["elapsed_ns"].is_u64() && result["trace_hash"].is_string(), "{result}");
}

#[test]
fn a_seed_gives_the_same_bytes_in_every_process_and_another_seed_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.jsonl");
    let traced = |seed| {
        let (status, json, _) =
            run(&[LOSSY, "--json", "--seed", seed, "--trace", path.to_str().unwrap()]);
        assert_eq!(status, 0);
        // The first line names the seed, so it would differ anyway.
        (json, fs::read_to_string(&path).unwrap().split_once('\n').unwrap().1.to_owned())
    };
    let hash = |json: &str| serde_json::from_str::<Value>(json).unwrap()["trace_hash"].clone();
    let (first, again, other) = (traced("1"), traced("1"), traced("2"));
    assert!(first == again);
    assert!(first.1 != other.1 && hash(&first.0) != hash(&other.0));
    assert_eq!(run(&[LOSSY, "--json", "--seed", "1"]).1, first.0, "tracing changes nothing");
    for line in first.1.lines() {
        assert!(serde_json::from_str::<Value>(line).unwrap()["at_ns"].is_u64(), "{line}");
    }
}

#[test]
fn logs_show_virtual_time_and_rank() {
    let file = "scenarios/faults/firewall-drop.toml";
    let (_, _, logs) = run(&[file, "-v"]);
    let failed = logs.lines().find(|line| line.contains("dial-failed")).unwrap();
    assert!(failed.contains("time=131") && failed.contains("rank=0"), "{failed}");
    assert!(!logs.contains("fence") && run(&[file, "-vv"]).2.contains("fence"));
}

#[test]
fn a_reader_that_has_gone_is_no_failure() {
    for args in [&[DOCKER0][..], &[DOCKER0, "--json"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let (status, _, stderr) = finish(command(args).stdout(writer));
        assert_eq!((status, &*stderr), (0, ""));
    }
}

#[test]
fn bad_input_is_told_with_file_line_and_mend() {
    let changed = |from, to| SOUND.replace(from, to);
    let added = |table| format!("{SOUND}{table}");
    for (text, line, mend) in [
        (changed("count", "cuont"), 6, "count"),
        (changed("\"tcp\"", "\"tpc\""), 2, "tcp"),
        (changed("\"tcp\"", "tcp"), 2, "quotes, as in \"tcp\""),
        (format!("time_limit = 1.5ms\n{SOUND}"), 1, "quotes, as in \"1.5ms\""),
        (changed("\"tcp\"", "\"tcp\"\nprofile = \"ompi4\""), 3, "ompi-4"),
        (changed("/24", ""), 7, "prefix length"),
        (changed("count = 2", "count = 300"), 7, "shorter prefix"),
        (changed("count = 2", "count = 4000000000"), 6, "the limit is"),
        (changed("count = 2", "count = \"2\""), 6, "whole number"),
        (format!("format = 2\n{SOUND}"), 1, "later wireup"),
        (format!("time_limit = \"10\"\n{SOUND}"), 1, "a unit"),
        (format!("time_limit = 10\n{SOUND}"), 1, "10min"),
        (added("[protocol.mca]\nbtl_tcp_if_exlude = \"lo\""), 9, "btl_tcp_if_exclude"),
        (added("[workload]\npattern = \"pairs\"\npairs = [[0, 2]]"), 10, "0 to 1"),
        (added("[[faults]]\nkind = \"linkdown\""), 9, "link-down"),
        (added("[[faults]]\nkind = \"link-down\""), 8, "on = "),
        (added("[[faults]]\nkind = \"link-down\"\non = \"node1/eht0\""), 10, "eth0"),
        (added("[[faults]]\nkind = \"loss\"\nrate = 10"), 10, "0.1 for 10%"),
        (added("[[faults]]\nkind = \"pause\"\nrank = 0\nby = \"1s\""), 11, "until"),
        (added("[expect]\noutcome = \"hung\""), 9, "hang"),
    ] {
        let (status, stdout, stderr) = run_files(&[("job.toml", &text)]);
        assert_eq!((status, &*stdout), (2, ""), "{text}");
        assert!(stderr.starts_with(&format!("error: job.toml:{line}: ")), "{stderr}");
        let help = stderr.lines().find(|line| line.starts_with("  help: "));
        assert!(help.is_some_and(|help| help.contains(mend)), "{stderr}");
    }
}

#[test]
fn an_error_in_a_capture_points_into_the_capture() {
    let job = "[protocol]\nname = \"tcp\"\n[[hosts]]\nname = \"a\"\nip_addr = \"a.txt\"";
    let capture = "2: eth0: <UP> mtu 1500\n    inet 10.0.0/24 scope global eth0\n";
    let (status, _, stderr) = run_files(&[("job.toml", job), ("a.txt", capture)]);
    assert_eq!(status, 2);
    assert!(stderr.starts_with("error: a.txt:2: ") && stderr.contains("help: save"), "{stderr}");
}

#[test]
fn an_empty_json_capture_is_not_taken_for_an_empty_routing_table() {
    let with_routes = |name: &str, routes| {
        run_files(&[("job.toml", &format!("{SOUND}ip_route = \"{name}\"")), (name, routes)])
    };
    let (status, _, stderr) = with_routes("route.json", "");
    assert_eq!(status, 2);
    assert!(stderr.starts_with("error: job.toml:8: route.json is empty"), "{stderr}");
    assert_eq!((with_routes("route6.json", "[]").0, with_routes("route6.txt", "").0), (0, 0));
}

fn check(args: &[&str]) -> (i32, String, String) {
    finish(Command::new(env!("CARGO_BIN_EXE_wireup")).current_dir(root()).arg("check").args(args))
}

#[test]
fn a_counterexample_is_replayed_by_run_and_report() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name| folder.path().join(name).display().to_string();
    let (bug, page) = (path("bug.toml"), path("bug.html"));
    let (status, stdout, _) =
        check(&["scenarios/mpich-v/crossed-dial.toml", "--json", "--out", &bug]);
    let result: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(
        (status, &result["complete"], &result["outcomes"]),
        (0, &json!(true), &json!(["connected", "hang"]))
    );
    assert_eq!(result["bounds"]["faults"], 0);

    let (status, stdout, _) = run(&[&bug, "--engine", "turmoil"]);
    assert!(status == 1 && stdout.contains("rejected with R"), "{stdout}");
    let (status, stdout, _) = run(&[&bug, "--profile", "robust"]);
    assert!(status == 1 && stdout.contains("could not happen"), "{stdout}");
    let (status, ..) =
        finish(Command::new(env!("CARGO_BIN_EXE_wireup")).args(["report", &bug, "--out", &page]));
    assert!(status == 1 && fs::read_to_string(page).unwrap().contains("rejected with R"));
}

#[test]
fn a_search_that_runs_out_of_memory_says_so() {
    let (status, stdout, stderr) =
        check(&["scenarios/check/three-ranks.toml", "--memory", "24", "--json"]);
    let result: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(
        (&result["complete"], &result["passed"], &result["cut_short"]),
        (&json!(false), &json!(false), &json!("memory"))
    );
    assert!(status == 3 && stderr.contains("--memory"), "{stderr}");
}

#[test]
fn a_job_too_large_for_turmoil_moves_to_fast_unless_it_names_turmoil() {
    let large = SOUND.replace("count = 2", "count = 2000").replace("/24", "/8");
    let (status, _, stderr) = run_files(&[("job.toml", &format!("engine = 'turmoil'\n{large}"))]);
    assert!(status == 2 && stderr.contains("--engine fast"), "{stderr}");
    let ring = format!("workload.pattern = 'ring'\n{large}");
    let (status, summary, stderr) = run_files(&[("job.toml", &ring)]);
    assert!(
        status == 0 && summary.contains("engine fast") && stderr.contains("`fast`"),
        "{stderr}"
    );
}

#[test]
fn a_run_does_not_pass_through_a_rule_that_is_not_understood() {
    for (port, status) in [("1024-65535", 1), ("22", 0)] {
        let rules = format!(
            "table inet t {{\n chain in {{\n  type filter hook input priority 0; policy accept;\n  tcp dport {port} queue to 1\n }}\n}}\n"
        );
        let job = format!("{SOUND}ruleset = 'rules.nft'\n");
        let (ended, summary, error) = run_files(&[("job.toml", &job), ("rules.nft", &rules)]);
        assert_eq!(
            (ended, summary.contains("queue to 1")),
            (status, status == 1),
            "{summary}{error}"
        );
    }
}
