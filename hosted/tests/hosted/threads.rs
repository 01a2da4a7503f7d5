//! Virtual time, races, and what is said of a program that is stuck.

use std::collections::BTreeSet;

use wireup_protocol::job::Outcome;

use crate::{bench, hosted, output};

fn functions(stack: &[wireup_protocol::job::hosted::Frame]) -> Vec<&str> {
    stack.iter().filter_map(|frame| frame.function.as_deref()).collect()
}

#[test]
fn a_long_sleep_takes_no_real_time_and_naps_are_not_stretched() {
    let bench = bench!("programs/odd");
    assert_eq!(bench.run("sleep 500").elapsed_ns / 1_000_000_000, 500);
    assert_eq!(output(&bench.run("./odd naps")), "20.1\n");
}

#[test]
fn both_schedulers_find_a_deadlock_on_some_seeds_and_show_where_it_is() {
    let bench = bench!("programs/odd");
    for scheduler in ["random", "pct"] {
        let scenario =
            bench.scenario(&["exec ./odd race"], &format!("hosting.scheduler = '{scheduler}'"));
        let results: Vec<_> = (0..40).map(|seed| scenario.run(seed)).collect();
        let outcomes: BTreeSet<_> = results.iter().map(|result| result.outcome).collect();
        assert_eq!(outcomes, [Outcome::Connected, Outcome::Hang].into(), "{scheduler}");
        let hang = results.iter().find(|result| result.outcome == Outcome::Hang).unwrap();
        assert_eq!(*hang, scenario.run(hang.seed));
        assert!(hang.elapsed_ns < 1_000_000_000, "a deadlock is seen at once");
        let threads = &hang.stuck[0].process.as_ref().unwrap().threads;
        assert_eq!(threads.len(), 2);
        for thread in threads {
            assert_eq!(thread.state, "waits in futex for another thread");
            assert!(functions(&thread.stack).contains(&"take_both"), "{:?}", thread.stack);
        }
    }
}

#[test]
fn a_program_that_spins_hangs_whether_or_not_it_makes_calls() {
    let bench = bench!("programs/odd");
    for (what, state) in
        [("poll", "spins on poll"), ("spin", "spins on memory, with no system call")]
    {
        let scenario = bench.scenario(&[&format!("exec ./odd {what}")], "time_limit = '5s'");
        let result = scenario.run(0);
        assert_eq!((result.outcome, &*result.stuck[0].detail), (Outcome::Hang, state));
        assert_eq!(result, scenario.run(0));
    }
}

#[test]
fn progress_through_shared_memory_is_no_hang() {
    let result = bench!("programs/odd").scenario(&["./odd turns"], "time_limit = '3s'").run(0);
    assert!(result.passed, "{}", result.outline());
}

#[test]
fn a_computation_that_outlasts_the_patience_has_no_verdict() {
    let result =
        bench!("programs/odd").scenario(&["./odd count"], "hosting.patience = '500ms'").run(0);
    assert!(result.unfinished().is_some_and(|why| why.contains("raise `patience`")), "{result:?}");
}

#[test]
fn a_crash_is_told_with_its_stack_even_under_a_launcher() {
    let result = bench!("programs/odd").run("ssh node1 ./odd crash; exit 1");
    let detail = "sh on node0 ended with status 1; odd on node1 died of SIGSEGV";
    assert_eq!(result.failures[0].detail, detail);
    let crashed = hosted(&result).processes.iter().find(|process| process.name() == "odd").unwrap();
    assert_eq!(functions(&crashed.stack)[..2], ["go_wrong", "main"]);
}
