//! Each kind of fault, as a program meets it. node0 calls node1.

use wireup_protocol::job::{CauseKind, Outcome, RunResult};

use crate::{Bench, bench, hosted, output};

fn talk(bench: &Bench, tries: u32, fault: &str) -> RunResult {
    let lines = [&*format!("exec ./talk node1 {tries}"), "exec ./talk"];
    let result = bench.scenario(&lines, &format!("faults = [{{ {fault} }}]")).run(0);
    assert!(result.faults[0].has_struck(), "{fault}: {}", result.outline());
    result
}

fn seconds(result: &RunResult) -> u64 {
    hosted(result).processes[0].ended_at_ns.unwrap() / 1_000_000_000
}

#[test]
fn a_dial_fails_as_on_linux_and_the_network_s_cause_is_told() {
    let bench = bench!("programs/talk");
    for (fault, error, after, cause) in [
        (
            "kind = 'firewall', on = 'node1/eth0', action = 'drop'",
            "Connection timed out",
            131,
            CauseKind::FirewallDrop,
        ),
        (
            "kind = 'firewall', on = 'node1/eth0', action = 'reject'",
            "Connection refused",
            0,
            CauseKind::FirewallReject,
        ),
        ("kind = 'link-down', on = 'node1/eth0'", "No route to host", 3, CauseKind::LinkDown),
    ] {
        let result = talk(&bench, 1, fault);
        assert_eq!((output(&result), seconds(&result)), (format!("connect: {error}\n"), after));
        let told = result.failures[0].causes[0].chain().any(|it| it.kind == cause);
        assert!(told, "{:?}", result.failures[0].causes);
        assert!(!hosted(&result).connections[0].opened);
    }
}

#[test]
fn a_fault_that_ends_only_holds_the_job_up() {
    let bench = bench!("programs/talk");
    for (fault, after) in [
        ("kind = 'partition', between = [['node0'], ['node1']], until = '1500ms'", 2),
        ("kind = 'loss', rate = 1.0, until = '500ms'", 1),
        ("kind = 'delay', by = '1s'", 4),
        ("kind = 'pause', rank = 1, at = '5ms', until = '7s'", 7),
        ("kind = 'pause', rank = 1, process = 'talk', until = '1500ms'", 2),
        ("kind = 'late-start', rank = 1, by = '2500ms'", 3),
        ("kind = 'reset', ranks = [0], after.event = 'accept'", 1),
        ("kind = 'crash', rank = 1, after.event = 'accept', restart_after = '1500ms'", 2),
        ("kind = 'stranger', rank = 1, sends = 'nothing', until = '5s'", 5),
    ] {
        let result = talk(&bench, 9, fault);
        assert!(result.passed, "{fault}: {}", result.outline());
        assert_eq!(seconds(&result), after, "{fault}");
    }
}

#[test]
fn a_crash_closes_sockets_and_a_loss_of_power_does_not() {
    let bench = bench!("programs/talk");
    let crash = "kind = 'crash', rank = 1, after.event = 'deliver'";
    let result = talk(&bench, 1, crash);
    assert_eq!(
        hosted(&result).programs.iter().map(|it| it.status).collect::<Vec<_>>(),
        [Some(1), Some(137)]
    );
    assert_eq!(result.failures[0].causes[0].kind, CauseKind::Crashed);
    let silent = talk(&bench, 1, &format!("{crash}, silent = true"));
    assert_eq!((silent.outcome, hosted(&silent).programs[0].status), (Outcome::Error, None));
}

#[test]
fn a_survivor_that_hangs_does_not_pass_for_a_clean_failure() {
    let crash = "faults = [{ kind = 'crash', rank = 1, after.event = 'deliver', silent = true }]";
    let file = format!("expect.outcome = 'error'\n{crash}");
    let result = bench!("programs/talk").scenario(&["exec ./talk node1", "./talk"], &file).run(0);
    assert_eq!((result.passed, &*result.violations[0].name), (false, "program-hangs"));
    assert!(result.stuck[0].detail.starts_with("waits in read"));
}

#[test]
fn a_program_can_have_linux_give_up_on_a_silent_peer() {
    let bench = bench!("programs/talk");
    let crash = "kind = 'crash', rank = 1, silent = true, after.event = 'deliver'";
    let cut = "kind = 'partition', between = [['node0'], ['node1']], after.event = 'connect'";
    for (option, fault, error, after) in [
        ("KEEP_ALIVE", crash.to_owned(), "Connection timed out", 10 + 9 * 2),
        ("KEEP_ALIVE", format!("{crash}, restart_after = '13s'"), "Connection reset by peer", 14),
        ("USER_TIMEOUT", cut.to_owned(), "Connection timed out", 8),
    ] {
        let lines = [&*format!("{option}=1 exec ./talk node1"), "./talk"];
        let result = bench.scenario(&lines, &format!("faults = [{{ {fault} }}]")).run(0);
        assert_eq!((output(&result), seconds(&result)), (format!("read: {error}\n"), after));
    }
}

#[test]
fn a_stranger_that_says_nothing_still_answers_keep_alives() {
    let lines = ["sleep 1; exec ./talk node1", "KEEP_ALIVE=1 exec ./talk"];
    let fault = "faults = [{ kind = 'stranger', rank = 1, sends = 'nothing' }]";
    let result = bench!("programs/talk").scenario(&lines, fault).run(0);
    let [_, server] = &result.stuck[..] else { panic!("{}", result.outline()) };
    assert!(server.detail.starts_with("waits in recvfrom"), "{server:?}");
}

#[test]
fn a_hang_says_what_each_process_waits_for() {
    let result =
        talk(&bench!("programs/talk"), 1, "kind = 'pause', rank = 1, after.event = 'accept'");
    let [caller, server] = &result.stuck[..] else { panic!("{}", result.outline()) };
    assert!(
        caller.detail.starts_with("waits in read for the connection from 10.0.0.1:"),
        "{caller:?}"
    );
    assert_eq!((&*server.detail, server.cause.as_deref()), ("is stopped", Some("node1 is paused")));
}

#[test]
fn a_fault_that_meets_no_process_fails_the_run() {
    let fault = "faults = [{ kind = 'crash', rank = 0, process = 'other' }]";
    let result = bench!().scenario(&["sleep 1"], fault).run(0);
    assert!(result.is_clean() && !result.passed && result.unmet[0].contains("never struck"));
}
