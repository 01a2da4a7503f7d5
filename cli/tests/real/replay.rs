//! `--record` and `wireup replay`.

use serde_json::{Value, json};

use crate::rig::{Ended, Job, PATIENT, log_of};

const REPLAY: &str = "replay log --json";
const HEADER: &str = "log/job.json";
/// Two ranks under `mpich-v`, in format 1. Every release must open it, so it is never recorded anew.
const KEPT: [(&str, &str); 3] = [
    (HEADER, include_str!("recording/job.json")),
    ("log/rank-0.jsonl", include_str!("recording/rank-0.jsonl")),
    ("log/rank-1.jsonl", include_str!("recording/rank-1.jsonl")),
];

fn kept() -> Job {
    let job = Job::new("tcp", 2, "");
    KEPT.iter().for_each(|(name, text)| job.write(name, text));
    job
}

/// Replays the kept recording with the first `old` in one file changed.
fn altered(name: &str, old: &str, new: &str) -> Ended {
    let job = kept();
    assert!(job.read(name).contains(old), "{name} has no {old}");
    job.write(name, job.read(name).replacen(old, new, 1));
    job.run(REPLAY)
}

#[test]
fn a_replay_gives_the_recorded_outputs_and_the_same_result() {
    for protocol in ["tcp", "psm", "stack"] {
        let job =
            Job::new(protocol, 4, &format!("{PATIENT}\n[workload]\nmessages = [\"8B\", \"5KiB\"]"));
        let live = job.run("real job.toml --local --json --record log").assert_links(6);
        let mut again = job.run(REPLAY).assert_links(6);
        let inputs = (0..4).flat_map(|rank| job.log(rank)).filter(|l| l.get("input").is_some());
        let expected = json!({ "recorded_by": env!("CARGO_PKG_VERSION"), "inputs": inputs.count(), "cut_short": [], "divergence": null });
        assert_eq!(again.as_object_mut().unwrap().remove("replay"), Some(expected));
        assert_eq!(again, live);
    }
}

#[test]
fn a_recording_of_format_1_still_replays() {
    let replay = &kept().run(REPLAY).assert_links(1)["replay"];
    assert_eq!([&replay["cut_short"], &replay["divergence"]], [&json!([]), &Value::Null]);
}

#[test]
fn a_recording_is_never_replaced() {
    let job = kept();
    job.run("real job.toml --local --record log").assert_error(2, "already holds a recording");
    KEPT.iter().for_each(|(name, text)| assert_eq!(job.read(name), *text));
}

#[test]
fn a_log_cut_in_any_line_replays_as_far_as_it_goes() {
    let (job, (name, whole)) = (kept(), KEPT[2]);
    let inputs = |log: &str| log.matches("{\"input\":{\"at\"").count();
    let mut before = String::new();
    for line in whole.split_inclusive('\n') {
        job.write(name, before.clone() + &line[..line.len() / 2]);
        let result: Value = serde_json::from_str(&job.run(REPLAY).stdout).unwrap();
        let inputs = inputs(KEPT[1].1) + inputs(&before);
        let expected = json!({ "recorded_by": "0.1.0", "inputs": inputs, "cut_short": [1], "divergence": null });
        assert_eq!(result["replay"], expected);
        before += line;
    }
}

#[test]
fn a_missing_or_empty_log_never_passes_for_a_failure_that_the_file_allows() {
    let job =
        Job::new("tcp", 2, &format!("{PATIENT}\n[expect]\noutcome = [\"connected\", \"error\"]"));
    job.run("real job.toml --local --json --record log").assert_links(1);
    let start = job.read(&log_of(1)).split_inclusive('\n').take(2).collect::<String>();
    for log in [Some(&*start), Some(""), None] {
        match log {
            Some(log) => job.write(&log_of(1), log),
            None => std::fs::remove_file(job.path(&log_of(1))).unwrap(),
        }
        assert!(job.run(REPLAY).json(1)["unmet"].to_string().contains("rank-1.jsonl"));
    }
}

#[test]
fn an_altered_log_diverges_at_the_altered_line() {
    let result = altered(&log_of(1), "{\"dial\":{", "{\"dial\":{\"altered\":1,").json(1);
    let line = KEPT[2].1.lines().position(|line| line.contains("{\"dial\":")).unwrap() + 1;
    let divergence = &result["replay"]["divergence"];
    assert_eq!([&divergence["rank"], &divergence["line"]], [1, line]);
    let says_altered = |side: &str| divergence[side].as_str().unwrap().contains("altered");
    assert!(says_altered("recorded") && !says_altered("replayed"), "{divergence}");
}

#[test]
fn other_wording_is_no_divergence() {
    let job = kept();
    let logs = [0, 1].map(|rank| job.read(&log_of(rank)));
    assert!(logs.concat().contains("never dials again"));
    for (rank, log) in (0..).zip(logs) {
        job.write(
            &log_of(rank),
            log.replace("never dials", "will not dial")
                .replace("[\"ready\"", "[{\"mark\":{\"name\":\"gone\"}},\"ready\""),
        );
    }
    assert_eq!(job.run(REPLAY).assert_links(1), kept().run(REPLAY).assert_links(1));
}

#[test]
fn a_divergence_invents_no_finding_and_names_the_release() {
    let job = kept();
    job.write(&log_of(1), KEPT[2].1.replacen("{\"dial\":{", "{\"dial\":{\"altered\":1,", 1));
    job.write(HEADER, KEPT[0].1.replace("0.1.0", "0.0.9"));
    let result = job.run(REPLAY).json(1);
    assert_eq!(
        [&result["outcome"], &result["violations"], &result["stuck"]],
        [&json!("error"), &json!([]), &json!([])]
    );
    assert!(job.run("replay log").stdout.contains("wireup 0.0.9 made the recording"));
}

#[test]
fn another_profile_diverges_at_the_earliest_start() {
    let job = kept();
    let first = (0..2).min_by_key(|&rank| job.log(rank)[0]["start"]["at"].as_u64()).unwrap();
    let ended = job.run("replay log --profile robust");
    let expected = format!("rank {first} diverges first, at line 2 of its log");
    assert!(ended.status == Some(1) && ended.stdout.contains(&expected), "{ended:?}");
}

#[test]
fn a_newer_format_is_refused() {
    for name in [HEADER, &log_of(1)] {
        altered(name, "\"format\":1", "\"format\":2")
            .assert_error(2, "it is in format 2, and this release reads format 1");
    }
}

#[test]
fn damage_is_an_error_that_names_its_place() {
    let deep = "[".repeat(10_000) + "\n";
    for garbage in [&b"\xff\x00junk\n"[..], b"[]\n", b"{}\n", b"null\n", b"\n", deep.as_bytes()] {
        for (name, place) in [(HEADER, "job.json"), (&log_of(1), "rank-1.jsonl: line 1")] {
            let job = kept();
            job.write(name, garbage);
            job.run(REPLAY).assert_error(2, place);
        }
    }
    for (name, old, new, words) in [
        (HEADER, "\"size\":2", "\"size\":0", "job.json: no real run has 0 ranks"),
        (HEADER, "\"size\":2", "\"size\":1000000", "job.json: no real run has 1000000 ranks"),
        (HEADER, "\"size\":2", "\"size\":3", "line 1: it is the log of rank 0 of 2"),
        (HEADER, "[protocol]", "[protocol", "cannot use the job recorded in log"),
        (&log_of(1), "\"rank\":1", "\"rank\":0", "line 1: it is the log of rank 0 of 2"),
        (&log_of(1), "\"bound\"", "\"unheard-of\"", "line 3: unknown variant"),
    ] {
        altered(name, old, new).assert_error(2, words);
    }
    kept().run("replay nowhere").assert_error(2, "nowhere/job.json");
}

/// Found by fuzzing: MPICH-V's table of sockets grew to the handle, and memory ran out.
#[test]
fn a_huge_handle_is_refused() {
    let accepted = r#""accepted":{"listener":0,"stream":1,"#;
    for huge in [
        r#""accepted":{"listener":0,"stream":4294967295,"#,
        r#""cm-request":{"listener":0,"qp":4294967295,"private":"","#,
    ] {
        altered(&log_of(0), accepted, huge).assert_error(2, "line 11: the handle 4294967295 is");
    }
}

#[test]
fn ranks_that_the_job_lacks_cause_no_panic() {
    for new in ["\"peers\":[2]", "\"peers\":[4294967295]", "\"peers\":[1,1]"] {
        let ended = altered(&log_of(1), "\"peers\":[0]", new);
        assert!(matches!(ended.status, Some(1 | 2)), "{ended:?}");
    }
}
