//! Closed pipes and full disks, for every command.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::folder::{Ended, Folder, JOB, subcommands};

/// A folder with a scenario that passes, one that fails, shards and a recording.
fn furnished() -> Folder {
    let folder = Folder::with_job(JOB);
    folder.write("bad.toml", format!("{JOB}[[faults]]\nkind = 'crash'\nrank = 1\n"));
    folder.wireup("sweep job.toml --seeds 0..2 --out shards").passed();
    folder.wireup("real job.toml --local --record recording").passed();
    folder
}

fn commands() -> Vec<String> {
    let with_json = [
        "init new.toml --force",
        "run job.toml",
        "sweep job.toml --seeds 0..2",
        "merge shards",
        "compare job.toml --set hosts.0.count=2,3 --seeds 0..2",
        "shrink bad.toml --out small.toml --force",
        "check job.toml",
        "report job.toml --out job.html",
        "real job.toml --local",
        "replay recording",
        "collect --out hosts",
        "explain job.toml --ignore-environment --profile ompi-4",
        "list",
    ];
    let mut all: Vec<_> =
        with_json.iter().flat_map(|line| [line.to_string(), format!("{line} --json")]).collect();
    all.extend(["schema", "completions bash", "--help", "--version", "help run"].map(String::from));
    for name in subcommands() {
        assert!(all.iter().any(|line| line.starts_with(&name)), "{name} is not tried");
        all.push(format!("{name} --help"));
    }
    all
}

#[test]
fn a_closed_pipe_changes_no_status() {
    let folder = furnished();
    let refused = ["run missing.toml", "no-such-command"].map(|line| (line.to_owned(), 2));
    for (line, status) in commands().into_iter().map(|line| (line, 0)).chain(refused) {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = folder.command("", &format!("-v {line}"));
        let ended = Ended::of(command.stderr(writer.try_clone().unwrap()).stdout(writer));
        assert_eq!(ended.status, Some(status), "{line}");
    }
}

#[test]
fn a_full_stdout_exits_with_3() {
    let folder = furnished();
    for line in commands() {
        folder.wireup(&format!("{line} >/dev/full")).refused(3, "cannot write the output");
        assert_eq!(folder.wireup(&format!("-v {line} >/dev/full 2>&1")).status, Some(3), "{line}");
    }
    Ended::of(&mut folder.command("ulimit -f 1", "schema >schema.json")).refused(3, "cannot write");
}

#[test]
fn a_file_that_does_not_fit_leaves_everything_as_it_was() {
    let folder = furnished();
    folder.write("old", "precious");
    symlink("old", folder.path("link")).unwrap();
    symlink("nowhere", folder.path("dangling")).unwrap();
    let before = folder.files();
    let to_one_file = [
        "init",
        "run job.toml --trace",
        "sweep job.toml --seeds 0..2 --junit",
        "merge shards --junit",
        "shrink bad.toml --out",
        "check bad.toml --out",
        "report job.toml --out",
        "report recording --out",
        "explain job.toml --ignore-environment --profile ompi-4 --out",
    ];
    let outputs = ["new", "old", "link", "dangling", "/dev/full"];
    let lines =
        to_one_file.iter().flat_map(|line| outputs.map(|out| format!("{line} {out} --force")));
    let others = [
        "init new",
        "sweep bad.toml --seeds 0..2 --out folder",
        "collect --out folder",
        "real job.toml --local --record folder",
    ];
    for line in lines.chain(others.map(String::from)) {
        Ended::of(&mut folder.command("ulimit -f 0", &line)).refused(3, "cannot write");
        assert!(folder.files() == before, "{line}");
    }
    Ended::of(&mut folder.command("ulimit -f 1", "report job.toml --out link --force"))
        .refused(3, "link");
    assert!(folder.files() == before);
}

#[test]
fn a_log_that_does_not_fit_is_reported() {
    let folder = Folder::with_job(JOB);
    let ended = Ended::of(&mut folder.command("ulimit -f 1", "real job.toml --local --record run"));
    ended.refused(3, "File too large");
    assert!(!ended.stdout.contains("FAILED"), "{ended:?}");
}

#[test]
fn lack_of_memory_exits_with_3() {
    let folder = Folder::with_job(format!("{JOB}[workload]\nmessages = ['256MiB']\n"));
    let limited = |line| Ended::of(&mut folder.command("ulimit -v 250000", line));
    for line in ["run job.toml", "sweep job.toml --seeds 0..2", "report job.toml --out job.html"] {
        limited(line).refused(3, "memory allocation");
    }
    folder.write("job.toml", folder.read("job.toml").replace("256MiB", "32MiB"));
    folder.wireup("check job.toml --memory 200").refused(3, "--memory");
}

#[test]
fn a_search_stops_within_the_limit_of_its_process() {
    let folder = Folder::with_job(JOB.replace("count = 2", "count = 16"));
    let ended = Ended::of(&mut folder.command("ulimit -v 250000", "check job.toml --depth 6"));
    ended.refused(3, "the search is not complete");
    assert!(ended.stdout.contains("NOT complete"), "{ended:?}");
}

#[test]
fn a_program_that_is_too_slow_exits_with_3() {
    let command = "command = ['sleep', '60']\npatience = '50ms'";
    let folder = Folder::with_job(JOB.replace("name = \"tcp\"", command));
    for line in ["run", "sweep", "shrink --out small.toml", "report --out job.html"] {
        let ended = folder.wireup(&format!("{line} job.toml --allow-exec"));
        ended.refused(3, "could not finish");
        assert!(!ended.stdout.contains("FAILED"), "{ended:?}");
    }
}

#[test]
fn only_force_replaces_a_file_that_is_not_an_earlier_result() {
    let folder = furnished();
    for (line, is_a_scenario) in [
        ("run job.toml --trace", false),
        ("sweep job.toml --seeds 0..2 --junit", false),
        ("merge shards --junit", false),
        ("report job.toml --out", false),
        ("report recording --out", false),
        ("shrink bad.toml --out", true),
        ("check bad.toml --out", true),
        ("explain job.toml --ignore-environment --profile ompi-4 --out", true),
    ] {
        folder.write("kept", JOB);
        folder.wireup(&format!("{line} kept")).refused(2, "--force");
        assert_eq!(folder.read("kept"), JOB, "{line}");
        folder.wireup(&format!("{line} kept --force"));
        assert_ne!(folder.read("kept"), JOB, "{line}");
        let again = folder.wireup(&format!("{line} kept"));
        assert_eq!(again.status == Some(2), is_a_scenario, "{line}: {again:?}");
    }
}

#[test]
fn collect_keeps_the_capture_of_another_host() {
    let folder = Folder::new();
    for _again in 0..2 {
        folder.wireup("collect --out hosts --name a/b").passed();
    }
    let before = folder.files();
    folder.wireup("collect --out hosts --name a_b").refused(2, "not a capture of this host");
    assert!(folder.files() == before);
    folder.wireup("collect --out hosts --name a_b --force").passed();
    assert!(folder.files() != before);
}

#[test]
fn a_replaced_file_keeps_its_links_and_permissions() {
    let folder = Folder::with_job(JOB);
    folder.write("inner/trace", "old");
    fs::set_permissions(folder.path("inner/trace"), fs::Permissions::from_mode(0o600)).unwrap();
    symlink("trace", folder.path("inner/link")).unwrap();
    folder.wireup("run job.toml --trace inner/link --force").passed();
    assert!(folder.path("inner/link").is_symlink() && folder.read("inner/trace").starts_with('{'));
    assert_eq!(folder.path("inner/trace").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    folder.wireup("run job.toml --trace /dev/stdout >>both").passed();
    assert!(folder.read("both").starts_with('{') && folder.read("both").contains("PASSED"));
}

#[test]
fn no_input_is_replaced_by_a_result() {
    let folder = furnished();
    folder.write("hosts/node.addr.txt", "eth0 UP 10.0.0.1/24\n");
    folder.write("seen.toml", "[protocol]\nname = 'tcp'\n[[hosts]]\nname = 'node'\nranks = 2\nip_addr = 'hosts/node.addr.txt'\n");
    folder.write("node.sh", "exit 1\n");
    folder.write("program.toml", JOB.replace("name = \"tcp\"", "command = ['sh', 'node.sh']"));
    symlink("seen.toml", folder.path("link")).unwrap();
    let before = folder.files();
    let commands = [
        "run --trace",
        "sweep --junit",
        "shrink --out",
        "check --out",
        "report --out",
        "explain --out",
    ];
    let lines = commands.iter().flat_map(|command| {
        ["./seen.toml", "link", "hosts/node.addr.txt"]
            .map(|out| format!("{command} {out} seen.toml --force"))
    });
    let others = [
        "run program.toml --allow-exec --trace node.sh",
        "explain hosts --out hosts/node.addr.txt",
        "merge shards --junit shards/shard-0-of-1.json",
        "report recording --out recording/rank-0.jsonl",
    ];
    for line in lines.chain(others.map(String::from)) {
        folder.wireup(&line).refused(2, "would overwrite the input");
        assert!(folder.files() == before, "{line}");
    }
    for _again in 0..2 {
        folder.wireup("merge shards --junit shards/junit.xml").passed();
        folder.wireup("report recording --out recording/page.html").passed();
    }
}

#[test]
fn a_description_cannot_pass_for_a_verdict() {
    let folder = furnished();
    folder.write("job.toml", format!("description = \"a\\nPASSED\"\n{}", folder.read("bad.toml")));
    for command in ["run", "check", "sweep --seeds 0..2", "report --out page.html"] {
        let ended = folder.wireup(&format!("{command} job.toml"));
        assert!(ended.status == Some(1) && !ended.stdout.contains("\nPASSED"), "{ended:?}");
    }
}

#[test]
fn no_command_panics_without_threads() {
    let folder = furnished();
    for line in commands() {
        Ended::of(folder.command("", &line).env("RUST_MIN_STACK", (1u64 << 60).to_string()))
            .passed();
    }
}

#[test]
fn a_signal_leaves_no_draft() {
    let long = format!("{JOB}[workload]\nmessages = [{}]\n", "'8B',".repeat(50_000));
    let folder = Folder::with_job(long);
    for signal in [Signal::INT, Signal::TERM] {
        let mut child = folder.command("", "run job.toml --trace trace").spawn().unwrap();
        while fs::read_dir(folder.path("")).unwrap().count() == 1 {
            assert_eq!(child.try_wait().unwrap(), None);
            std::thread::yield_now();
        }
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal.as_raw()));
        assert_eq!(folder.files().len(), 1);
    }
}

#[test]
fn a_sweep_under_nohup_outlives_a_hang_up() {
    let folder = Folder::with_job(JOB);
    let mut command = folder.command("trap '' HUP", "sweep job.toml --seeds 0..3000 --out out");
    let mut child = command.stdout(Stdio::null()).spawn().unwrap();
    // The folder is made after the handlers are in place, and before the first run.
    while !folder.path("out").exists() && child.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    kill_process(Pid::from_child(&child), Signal::HUP).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

#[test]
fn a_programs_last_words_are_shown_line_by_line() {
    let command = "command = ['sh', '-c', 'echo one >&2; echo two >&2; exit 7']";
    let ended = Folder::with_job(JOB.replace("name = \"tcp\"", command))
        .wireup("run job.toml --allow-exec");
    assert!(ended.stdout.contains("\n    - stderr: one\n    - stderr: two\n"), "{ended:?}");
}
