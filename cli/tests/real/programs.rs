//! A protocol that is a program, under every command.

use std::fs;

use rustix::process::{Pid, Signal};

use crate::rig::{Job, PATIENT, parent_of, start, wait_for};

/// It notes its id and environment, and passes the fence. Under `fails` rank 1 then dies, and under
/// `spins` all do so for ever.
const NODE: &str = r#"echo $$ >>pids; export -p >environment.$$
echo '{"format":1,"reusable":true,"profiles":["works","fails","spins"]}'
while read -r line; do
  step=${line#*:} out=
  case $line in
    *'"start"'*) out='"fence"' start=$line;;
    *'"fenced"'*) out='{"set-timer":{"timer":"soon","after":{"secs":0,"nanos":1000}}}';;
    *'{"fired":"soon"}'*) out='"ready"'
      case $start in
        *'"rank":1,'*'"fails"'*) exit 3;;
        *'"spins"'*) echo >spinning; while :; do :; done;;
      esac;;
  esac
  echo "{\"step\":${step%%,*},\"outputs\":[$out]}"
done"#;

fn job() -> Job {
    let command = "command = [\"/bin/sh\", \"node.sh\"]\npatience = \"100s\"";
    let workload = "[workload]\npattern = \"pairs\"\npairs = []\n[expect]\nlinks = 0";
    let job = Job::new("script", 3, &format!("{command}\n{PATIENT}\n{workload}"));
    job.write("node.sh", NODE);
    job
}

fn wait_until_all_have_ended(job: &Job) {
    for pid in job.read("pids").lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)) {
        wait_for("a program to end", || parent_of(pid).is_none().then_some(()));
    }
}

#[test]
fn no_command_starts_it_without_the_flag() {
    let job = job();
    job.run("sweep job.toml --profile fails --seeds 0..2 --out found --json --allow-exec").json(1);
    job.run("real job.toml --local --record log --json --allow-exec").assert_links(0);
    wait_until_all_have_ended(&job);
    fs::remove_file(job.path("pids")).unwrap();
    for command in [
        "run job.toml",
        "sweep .",
        "sweep found/failures",
        "shrink job.toml --out small.toml",
        "real job.toml --local",
        "replay log",
        "merge found",
        "check job.toml",
        "report job.toml --out page.html",
        "report log --out page.html",
    ] {
        let ended = job.run(command);
        assert!(ended.status == Some(2) && ended.stderr.contains("--allow-exec"), "{ended:?}");
        assert!(!job.path("pids").exists(), "{command}");
    }
}

#[test]
fn a_merge_leaves_a_file_that_moves_with_its_program() {
    let job = job();
    for shard in ["0/2", "1/2"] {
        let sweep = "sweep job.toml --profile fails --seeds 0..4 --out found --json --allow-exec";
        job.run(&format!("{sweep} --shard {shard}")).json(1);
    }
    let merged = job.run("merge found --json --allow-exec").json(1);
    let cause = &merged["scenarios"][0]["causes"][0];
    assert_eq!(
        cause["cause"],
        "program-crashed: rank 1: the program ended (exit status: 3) on `fired`"
    );
    assert_eq!(cause["replay"], "wireup run job.toml --seed 0 --allow-exec --profile fails");
    let shrunk = cause["shrunk"].as_str().unwrap();
    assert!(job.read(shrunk).contains("directory = \"../..\"\n"));
    job.run(&format!("run {shrunk} --json --allow-exec")).assert_names(1, "exit status: 3");
    wait_until_all_have_ended(&job);
}

#[test]
fn a_real_run_names_the_program_that_died_and_so_does_its_replay() {
    let job = job();
    for command in ["real job.toml --local --profile fails --record log", "replay log"] {
        job.run(&format!("{command} --json --allow-exec")).assert_names(1, "exit status: 3");
    }
    wait_until_all_have_ended(&job);
    for pid in job.read("pids").lines() {
        assert!(!job.read(&format!("environment.{pid}")).contains("WIREUP_LOCAL_RANK"));
    }
}

#[test]
fn a_page_shows_a_programs_run_and_its_recording() {
    let job = job();
    job.run("real job.toml --local --profile fails --record log --json --allow-exec").json(1);
    for source in ["job.toml --profile fails", "log"] {
        job.run(&format!("report {source} --out page.html --allow-exec"));
        assert!(job.read("page.html").contains("exit status: 3"), "{source}");
        fs::remove_file(job.path("page.html")).unwrap();
    }
    assert_eq!(job.run("check job.toml --allow-exec --json").json(0)["complete"], true);
    let found = job.run("check job.toml --profile fails --allow-exec --json").json(1);
    assert_eq!(found["counterexample"]["result"]["violations"][0]["name"], "program-crashed");
}

#[test]
fn a_spinning_program_does_not_outlive_a_killed_wireup() {
    let job = job();
    let running = start(&mut job.wireup("run job.toml --profile spins --allow-exec"));
    wait_for("the program to spin", || job.path("spinning").exists().then_some(()));
    running.signal(Signal::KILL);
    wait_until_all_have_ended(&job);
}

/// Between two fences each rank publishes a new card, rank 1 late. Then it looks up rank 1's.
const TWO_FENCES: &str = r#"echo '{"format":1}'
while read -r line; do
  step=${line#*:} out=
  case $fences$line in
    *'"start"'*) out='{"put":{"card":"aa"}},"fence"' nanos=1
      case $line in *'"rank":1,'*) nanos=300000000;; esac;;
    one*'"fenced"'*) out='{"get":{"rank":1}}';;
    *'"fenced"'*) fences=one
      out='{"set-timer":{"timer":"t","after":{"secs":0,"nanos":'$nanos'}}}';;
    *'"fired"'*) out='{"put":{"card":"bb"}},"fence"';;
    *'"got"'*) out='"ready"';;
  esac
  echo "{\"step\":${step%%,*},\"outputs\":[$out]}"
done"#;

#[test]
fn a_second_fence_waits_for_every_rank_too() {
    let job = job();
    job.write("node.sh", TWO_FENCES);
    job.run("real job.toml --local --record log --json --allow-exec").assert_links(0);
    assert_eq!(job.wait_for_log(0, "/input/input/got/card"), "bb");
}
