//! What a program finds on its host, and what it cannot reach.

use std::fs;
use std::net::TcpListener;

use wireup_protocol::job::Outcome;

use crate::{HOSTS, bench, hosted, output, protocols};

#[test]
fn what_is_written_is_gone_unless_its_folder_is_kept() {
    let bench = bench!();
    fs::create_dir(bench.path("out")).unwrap();
    fs::write(bench.path("old"), "real\n").unwrap();
    fs::write(bench.path("doomed"), "").unwrap();
    let elsewhere = tempfile::tempdir().unwrap();
    let far = elsewhere.path().join("far");
    let line = format!(
        "echo new >old; rm doomed; echo 1 >out/one; echo 2 >{0}; cat old {0}",
        far.display()
    );
    let scenario = bench.scenario(&[&line], "");
    assert_eq!(output(&scenario.run(0)), "new\n2\n");
    assert!(!bench.path("out/one").exists());

    assert!(scenario.keeping(bench.path("out")).unwrap().run(0).passed);
    assert_eq!(fs::read_to_string(bench.path("out/one")).unwrap(), "1\n");
    assert_eq!(fs::read_to_string(bench.path("old")).unwrap(), "real\n");
    assert!(bench.path("doomed").exists() && !far.exists());
}

#[test]
fn hosts_share_the_working_folder_and_each_has_its_own_name_and_interfaces() {
    let look = "cat /etc/hostname shared /sys/class/net/eth0/address; ls /dev/shm $TMPDIR";
    let result = bench!().run(&format!(
        "echo both >shared; touch /dev/shm/a $TMPDIR/b; ssh -x me@node1 '{look}'; uname -n"
    ));
    insta::assert_snapshot!(output(&result), @"
    node1
    both
    02:00:00:01:00:01
    /dev/shm:

    /run/tmp:
    node0
    ");
}

#[test]
fn ssh_passes_on_input_and_status_and_knows_only_the_scenario_s_hosts() {
    let result = bench!().run("echo in | ssh 10.0.0.2 'cat; exit 7'; echo $?; ssh node9 true");
    insta::assert_snapshot!(result.outline(), @"
    error
    node0: sh: status 255
      in
      7
      ssh: Could not resolve hostname node9: the scenario has no such host
    ");
}

#[test]
fn a_name_resolves_to_the_first_address_unless_the_scenario_gives_another() {
    let bench = bench!("programs/talk");
    let dialled = |names: &str| {
        let result = bench.scenario(&["./talk node1", "./talk"], names).run(0);
        assert!(result.passed, "{}", result.outline());
        let dial = &hosted(&result).connections[0];
        assert_eq!(
            (dial.to_host.as_deref(), dial.bytes_sent, dial.bytes_answered),
            (Some("node1"), 3, 2)
        );
        dial.to_addr.to_string()
    };
    assert_eq!(dialled(""), "10.0.0.2");
    assert_eq!(dialled("network.names.node1 = 'fd00::2'"), "fd00::2");
}

#[test]
fn a_file_s_time_is_virtual() {
    let line = "echo >a; sleep 100; echo >b; sleep 9; touch c; stat -c %Y a b c | cut -c8-";
    assert_eq!(output(&bench!().run(line)), "000\n100\n109\n");
}

#[test]
fn the_real_loopback_is_out_of_reach() {
    let bench = bench!("programs/odd");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let result = bench.run(&format!("./odd {} real", listener.local_addr().unwrap().port()));
    assert!(output(&result).ends_with("Connection refused\n"), "{}", output(&result));
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
fn nothing_real_shows_through_and_chance_follows_the_seed() {
    let bench = bench!("programs/odd");
    let scenario = bench.scenario(&["./odd differ"], "");
    let first = scenario.run(1);
    assert!(first.passed && output(&first).contains("MemTotal"), "{}", first.outline());
    assert_eq!(first, scenario.run(1));
    assert_ne!(output(&first).lines().next(), output(&scenario.run(2)).lines().next());
}

#[test]
fn what_is_not_simulated_is_named() {
    let bench = bench!("programs/odd");
    let stopped = bench.run("echo so far; ./odd mount");
    let why = "odd on node0: the system call mount is not simulated (in mount < main";
    assert!(stopped.unfinished().is_some_and(|it| it.starts_with(why)), "{:?}", stopped.unmet);
    assert_eq!(output(&stopped), "so far\n");
    let denied = bench.run("./odd ring && ! cat /proc/interrupts && ! ulimit -t 9");
    assert!(denied.passed, "{}", denied.outline());
    let named = |what| hosted(&denied).denied.iter().any(|sentence| sentence.contains(what));
    assert!(named("io_uring_setup") && named("/proc/interrupts") && named("processor time"));
}

#[test]
fn a_program_that_is_missing_fails_and_says_so() {
    let unknown = protocols().with_command(["no-such-program"]).parse(HOSTS).unwrap_err();
    assert!(unknown.to_string().contains("there is no program `no-such-program`"));
    let result = bench!().scenario(&["no-such-program"], "expect.outcome = 'error'").run(0);
    assert!(!result.passed);
    assert_eq!((result.outcome, hosted(&result).programs[0].status), (Outcome::Error, Some(127)));
    assert_eq!(output(&result), "wireup: no-such-program: No such file or directory\n");
}

#[test]
fn a_file_starts_no_program_without_leave_and_bad_keys_are_named() {
    let file = |rest: &str| format!("{rest}\n{HOSTS}\n[[programs]]\nhost = '*'\ncommand = 'true'");
    assert!(protocols().parse(&file("")).unwrap_err().to_string().contains("--allow-exec"));
    for (rest, problem) in [
        ("expect.links = 1", "no links to count"),
        ("faults = [{ kind = 'loss', rate = 0.1, process = 'a' }]", "only a crash or a pause"),
        ("faults = [{ kind = 'pause', rank = 0, after.event = 'link' }]", "no such event"),
        ("hosting.directory = 'nowhere'", "there is no folder"),
        ("network.names.'a b' = '10.0.0.1'", "cannot be a name"),
    ] {
        let error = protocols().allow_exec().parse(&file(rest)).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
}
