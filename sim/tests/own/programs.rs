//! Protocols that are programs. These are shell scripts, so that the tests need no other language.

use std::collections::BTreeSet;
use std::fs;
use std::ops::ControlFlow;

use serde_json::Value;
use tempfile::TempDir;
use wireup_protocol::{Input, Output};
use wireup_sim::sweep::{Shard, Sweep};
use wireup_sim::{Protocols, Scenario};

use crate::TWO_HOSTS;

const REUSABLE: &str = r#"{"format":1,"reusable":true,"profiles":["a","b"],"marks":["rare"]}"#;

/// A folder with a node that fences, and then runs `fenced` to set `$out`. Each process notes its id.
struct Script(TempDir);

impl Script {
    fn new(greeting: &str, fenced: &str) -> Self {
        let script = Self(TempDir::new().unwrap());
        let text = format!(
            r#"echo $$ >>pids
            echo '{greeting}'
            while read -r line; do
              step=${{line#*:}} out=
              case $line in
                *'"start"'*) out='"fence"' start=$line;;
                *'"fenced"'*) out='"ready"'; {fenced};;
              esac
              echo "{{\"step\":${{step%%,*}},\"outputs\":[$out]}}"
            done"#
        );
        fs::write(script.0.path().join("node.sh"), text).unwrap();
        script
    }

    fn load(&self, more: &str) -> Scenario {
        self.load_expecting("", more)
    }

    fn load_expecting(&self, expect: &str, more: &str) -> Scenario {
        let path = self.0.path().join("job.toml");
        let workload = "[workload]\npattern = \"pairs\"\npairs = []";
        let command = "command = [\"/bin/sh\", \"node.sh\"]";
        fs::write(
            &path,
            format!(
                "expect.links = 0\n{expect}\n[protocol]\n{command}\n{more}\n{workload}\n{TWO_HOSTS}"
            ),
        )
        .unwrap();
        Protocols::new().allow_exec().load(path).unwrap()
    }

    fn pids(&self) -> Vec<String> {
        let text = fs::read_to_string(self.0.path().join("pids")).unwrap();
        text.lines().map(str::to_owned).collect()
    }

    /// A process that was killed with its group may take a moment to go.
    fn assert_all_ended(&self) {
        let runs = |pid: &String| {
            fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
        };
        for _ in 0..1000 {
            if !self.pids().iter().any(runs) {
                return;
            }
            #[expect(clippy::disallowed_methods, reason = "it waits for real processes")]
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        panic!("one of {:?} is still running", self.pids());
    }
}

fn sweep(scenario: &Scenario, seeds: std::ops::Range<u64>) -> Sweep {
    Sweep::new(vec![("job.toml".into(), scenario.clone())], seeds, Shard::WHOLE)
        .jobs(1.try_into().unwrap())
}

#[test]
fn a_reusable_program_serves_every_seed_and_gives_the_same_result() {
    let (reused, fresh) = (Script::new(REUSABLE, ":"), Script::new(r#"{"format":1}"#, ":"));
    let [first, second] = [&reused, &fresh]
        .map(|script| sweep(&script.load(""), 0..20).run(|_| ControlFlow::Continue(())).result());
    assert!(first.passed && first.digest == second.digest, "{first}");
    assert_eq!((first.marks_never_hit, &*first.scenarios[0].profile), (vec!["rare".into()], "a"));
    // Two ranks, which have twins on seeds 0 and 16.
    assert_eq!((reused.pids().len(), fresh.pids().len()), (4, 2 * 22));
    reused.assert_all_ended();
    fresh.assert_all_ended();
}

#[test]
fn a_program_is_told_its_profile_and_settings() {
    let script = Script::new(REUSABLE, r#"echo "$start" >start"#);
    assert!(script.load("profile = \"B\"\nsettings.window = [1, 2]").run(0).passed);
    let start: Value =
        serde_json::from_slice(&fs::read(script.0.path().join("start")).unwrap()).unwrap();
    assert_eq!(start["start"]["profile"], "b");
    assert_eq!(start["start"]["settings"].to_string(), r#"{"window":[1,2]}"#);
    assert_eq!(start["start"]["boot"]["size"], 2);
}

#[test]
fn each_misbehaviour_is_a_finding_and_leaves_no_process() {
    let dial = |stream, peer| {
        format!(r#"{{"dial":{{"stream":{stream},"peer":{peer},"to":"10.0.0.1:1"}}}}"#)
    };
    let cases = [
        "echo 'out of cheese' >&2; exit 3".to_owned(),
        "kill -s KILL $$".to_owned(),
        "sleep 600 & echo $! >>pids; exit 4".to_owned(),
        "echo debugging".to_owned(),
        r#"echo '{"step":0,"outputs":[]}'"#.to_owned(),
        r#"out='{"get":{"rank":0,"rnak":1}}'"#.to_owned(),
        r#"out='{"put":{"card":"xy"}}'"#.to_owned(),
        format!("out='{}'", dial(1, 0)),
        format!("out='{}'", dial(4_000_000_000u32, 0)),
        format!("out='{0},{0}'", dial(0, 0)),
        format!("out='{}'", dial(0, 2)),
        r#"out='{"get":{"rank":99}}'"#.to_owned(),
        r#"out='{"post-receives":{"qp":0,"count":4000000000,"size":1}}'"#.to_owned(),
        "exec cat /dev/zero".to_owned(),
        r#"out="{\"nonce\":{\"token\":$(grep -n "^$$\$" pids | cut -d: -f1)}}""#.to_owned(),
    ];
    let findings = cases.map(|fenced| {
        let script = Script::new(REUSABLE, &fenced);
        // No scenario passes by being allowed to fail in these ways.
        let result = script
            .load_expecting("expect.outcome = [\"error\", \"hang\"]", "patience = \"60s\"")
            .run(0);
        assert!(!result.passed, "{fenced}");
        script.assert_all_ended();
        let found = &result.violations[0];
        format!(
            "{}: {}",
            found.name,
            found.detail.replace("\n    given: {\"step\":1,\"input\":\"fenced\"}", "")
        )
    });
    insta::assert_snapshot!(findings.join("\n"), @r#"
    program-crashed: rank 0: the program ended (exit status: 3) on `fenced`
        stderr: out of cheese
    program-crashed: rank 0: the program ended (signal: 9 (SIGKILL)) on `fenced`
    program-crashed: rank 0: the program ended (exit status: 4) on `fenced`
    program-junk: rank 0: the program printed something other than an answer on `fenced`
        printed: debugging
        problem: it is not JSON (expected value at line 1 column 1); logs belong on stderr
    program-junk: rank 0: the program answered another step on `fenced`
        printed: {"step":0,"outputs":[]}
    program-junk: rank 0: the program printed something other than an answer on `fenced`
        printed: {"step":1,"outputs":[{"get":{"rank":0,"rnak":1}}]}
        problem: unknown key `rnak`
    program-junk: rank 0: the program printed something other than an answer on `fenced`
        printed: {"step":1,"outputs":[{"put":{"card":"xy"}}]}
        problem: Invalid character 'x' at position 0 at line 1 column 41
    bad-handle: rank 0: it opened stream 1, but odd numbers are for what is accepted
    bad-handle: rank 0: it opened stream 4000000000, which is too high
    bad-handle: rank 0: it opened stream 0, which has not been closed
    bad-handle: rank 0: it named rank 2, and there is no such rank
    bad-handle: rank 0: it named rank 99, and there is no such rank
    bad-handle: rank 0: it used queue pair 0, which is not open
    program-junk: rank 0: the program flooded its output on `fenced`
    program-nondeterministic: rank 0: the program gave two answers on `fenced`
        one process: {"step":1,"outputs":[{"nonce":{"token":1}}]}
        another: {"step":1,"outputs":[{"nonce":{"token":2}}]}
        help: look for a clock, a random number, a hash order, or state that outlives `start`
    "#);
}

#[test]
fn a_stalled_program_is_killed_with_its_children() {
    for stall in ["sleep 600 & echo $! >>pids; wait", "cat /dev/zero >&2"] {
        let script = Script::new(REUSABLE, stall);
        let result = script.load("patience = \"1s\"").sweep(1..2);
        let why = &result.scenarios[0].unfinished.as_ref().unwrap().why;
        assert!(why.contains("the program gave no answer within 1 s"), "{why}");
        assert_eq!((result.passed, result.failed), (false, 0));
        script.assert_all_ended();
    }
}

#[test]
fn a_programs_saved_runs_are_kept_only_on_request() {
    let script = Script::new(REUSABLE, ":");
    let scenario = script.load("");
    let saved = sweep(&scenario, 0..2).run(|_| ControlFlow::Continue(()));
    let kept = |sweep: Sweep| sweep.resume(saved.clone()).unwrap().progress().runs();
    assert_eq!(kept(sweep(&scenario, 0..2)), 0);
    assert_eq!(kept(sweep(&scenario, 0..2).trust_programs()), 2);
}

#[test]
fn a_program_that_does_not_greet_is_started_once() {
    let script = Script::new("usage: node", ":");
    insta::assert_snapshot!(script.load("").sweep(0..50), @r#"
    failed: 50 runs: 50 error
    50 runs from seed 0: program-junk: rank 0: the program printed something other than {"format":1} at launch
    "#);
    assert_eq!(script.pids().len(), 1);
}

#[test]
fn a_crash_at_the_audit_counts() {
    let script =
        Script::new(REUSABLE, r#"echo '{"step":1,"outputs":["ready"]}'; read -r _; exit 5"#);
    let result = script.load("").run(0);
    assert!(!result.passed && result.violations[0].detail.contains("(exit status: 5) on `audit`"));
}

#[test]
fn a_failure_that_does_not_come_again_is_blamed_on_the_program() {
    let script = Script::new(REUSABLE, "mkdir once 2>/dev/null && out=");
    insta::assert_snapshot!(script.load("").sweep(1..2), @r#"
    failed: 1 run: 1 hang
    1 run from seed 1: program-nondeterministic: the program acted otherwise when the seed was run again
    "#);
}

#[test]
fn shrinking_does_not_try_every_seed_on_a_job_that_kills_the_program() {
    // It hangs, and dies without its setting.
    let script = Script::new(REUSABLE, "out=; case $start in *needed*) ;; *) exit 1;; esac");
    let shrunk = script.load("settings.needed = true").shrink(0).unwrap();
    assert!(shrunk.cause.starts_with("hang") && shrunk.scenario.to_toml().contains("needed"));
    assert!(script.pids().len() < 20, "{} processes", script.pids().len());
}

#[test]
fn a_sweep_is_not_resumed_with_a_changed_program() {
    let script = Script::new(REUSABLE, ":");
    let scenario = script.load("");
    let saved = sweep(&scenario, 0..2).run(|_| ControlFlow::Continue(()));
    assert!(sweep(&scenario, 0..2).resume(saved.clone()).is_ok());
    fs::write(script.0.path().join("node.sh"), "exit").unwrap();
    let refusal = sweep(&scenario, 0..2).resume(saved).unwrap_err();
    assert_eq!(refusal.to_string(), "the protocol's code has changed since");
}

#[test]
fn a_command_that_cannot_work_is_refused() {
    let says = |greeting: &str| format!("command = ['/bin/sh', '-c', 'echo \"$0\"', '{greeting}']");
    let refusals = [
        "command = []".to_owned(),
        "command = \"python3 node.py\"".to_owned(),
        "command = [\"Cargo.toml\"]".to_owned(),
        "command = [\"true\"]\ndirectory = \"/no/such/folder\"".to_owned(),
        "command = [\"true\"]\nname = \"tcp\"".to_owned(),
        says(r#"{"format":2,"new":0}"#),
        says(REUSABLE) + "\nprofile = \"c\"",
        says(REUSABLE) + "\n[[hosts]]\nname = \"big\"\nranks = 255",
    ]
    .map(|table| {
        let refusal =
            Protocols::new().allow_exec().parse(&format!("[protocol]\n{table}\n{TWO_HOSTS}"));
        let text = refusal.unwrap_err().to_string();
        text.lines().filter(|line| !line.contains(" | ")).collect::<Vec<_>>().join("\n")
    });
    insta::assert_snapshot!(refusals.join("\n"), @r#"
    line 2: the command is empty
      help: write, for example, ["python3", "node.py"]
    line 2: cannot start `python3 node.py`: No such file or directory (os error 2)
      help: give each word of the command as a string of its own
    line 2: cannot start `Cargo.toml`: No such file or directory (os error 2)
      help: a bare name is looked for in PATH; write "./Cargo.toml"
    line 3: there is no folder /no/such/folder
      help: set `directory` to the folder that the program is to run in
    line 3: the protocol `tcp` takes no command
      help: give the program's protocol another name, or none
    line 2: the program speaks format 2
      help: this release speaks format 1
    line 3: unknown profile `c`
      help: did you mean `a`? The choices are a, b
    line 3: too many ranks for a program: 257
      help: the limit is 256
    "#);
}

#[test]
fn nothing_is_started_without_leave() {
    let script = Script::new(REUSABLE, ":");
    let text = script.load("").to_toml();
    fs::remove_file(script.0.path().join("pids")).unwrap();
    for refusal in [Scenario::parse(&text).err(), wireup_sim::JobFile::parse(&text).err()] {
        assert!(refusal.unwrap().to_string().contains("--allow-exec"));
    }
    assert!(!script.0.path().join("pids").exists());
}

/// The format is frozen by its reference: every example there must stay what is read and written.
#[test]
fn the_reference_shows_every_event_as_it_is_written() {
    fn check<T: serde::Serialize + serde::de::DeserializeOwned + std::fmt::Debug>(heading: &str) {
        let page = fs::read_to_string(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../docs/reference/conversation.md"
        ))
        .unwrap();
        let section = page.split(heading).nth(1).unwrap().split("\n#").next().unwrap();
        let rows = section.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next());
        let mut shown = BTreeSet::new();
        for example in rows {
            let event: T = serde_json::from_str(example).unwrap();
            assert_eq!(serde_json::to_string(&event).unwrap(), example);
            shown.extend(example.split('"').nth(1));
        }
        let complaint = serde_json::from_str::<T>("\"?\"").unwrap_err().to_string();
        assert_eq!(shown, complaint.split('`').skip(3).step_by(2).collect());
    }
    check::<Input<String>>("## Inputs\n");
    check::<Output<String>>("## Outputs\n");
}

/// Sets two timers at the fence. `fired` is run for each, with its name in `$name`, and `state` is
/// what the node calls its state.
fn searched(fired: &str, state: &str) -> wireup_sim::check::CheckResult {
    let script = Script(TempDir::new().unwrap());
    let timer =
        |name| format!(r#"{{"set-timer":{{"timer":"{name}","after":{{"secs":1,"nanos":0}}}}}}"#);
    let (a, b) = (timer("a"), timer("b"));
    let text = format!(
        r#"echo '{REUSABLE}'
        while read -r line; do
          step=${{line#*:}} out= && step=${{step%%,*}}
          case $line in
            *'"start"'*) out='{a},{b}' order= ;;
            *'"fired"'*) name=${{line##*:\"}} && name=${{name%%\"*}} && order=$order$name; {fired};;
            *'"audit"'*) [ $order = ba ] && out='{{"mark":{{"name":"rare"}}}}';;
          esac
          echo "{{\"step\":$step,\"outputs\":[$out]{state}}}"
        done"#
    );
    fs::write(script.0.path().join("node.sh"), text).unwrap();
    script.load("").check(&wireup_sim::check::Bounds::default()).unwrap()
}

const READY_AT_LAST: &str = r#"[ ${#order} = 2 ] && out='"ready"'"#;

#[test]
fn check_finds_the_one_order_in_which_a_program_fails() {
    assert!(searched(READY_AT_LAST, "").passed);
    let label = r#"out='{"label":{"text":"a note"}}'; [ $order = ab ] && out='"ready"'"#;
    let found = searched(label, "").counterexample.unwrap();
    assert_eq!(found.result.outcome, wireup_protocol::job::Outcome::Hang);
    let noted =
        found.steps.iter().zip(&found.notes).filter(|(_, notes)| **notes == ["writes a note"]);
    assert!(
        noted.clone().count() > 1 && noted.into_iter().all(|(step, _)| step.ends_with("fires"))
    );
}

#[test]
fn check_tests_what_a_program_says_of_its_state() {
    let honest = searched(READY_AT_LAST, r#",\"state\":\"$order\""#);
    assert!(honest.passed, "{:?}", honest.unmet);
    // Both orders get one name, though the last answer tells them apart.
    let false_name = searched(READY_AT_LAST, r#",\"state\":${#order}"#);
    assert!(!false_name.passed && false_name.counterexample.is_none());
    assert_eq!(false_name.violations, ["program-wrong-state"]);
    let forgetful = searched(&format!("n=$((n+1)); {READY_AT_LAST}"), r#",\"state\":\"$n\""#);
    assert_eq!(forgetful.violations, ["program-nondeterministic"]);
}
