//! Ranks that something else has started, and how they meet.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;
use socket2::{Domain, Socket, Type};

use crate::rig::{Job, PATIENT, Running, log_of, start, wait_for};

const KEY: &str = "7b1d09c3e5a84f62d0c7a91e3b58f4a6";
const ON_LOOPBACK: &str = "[protocol.mca]\nbtl_tcp_if_include = \"lo\"";
/// Only for jobs in which no more than one rank has to start in time.
const HASTY: &str = "deadline = \"1s\"";

/// A job that meets at an address.
struct Meeting {
    job: Job,
    size: u32,
    address: SocketAddr,
    /// Bound but not listening, which keeps the port for rank 0.
    reservation: Socket,
}

impl Meeting {
    fn new(size: u32, deadline: &str) -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        let address = socket.local_addr().unwrap().as_socket().unwrap();
        let job = Job::new("tcp", 1, &format!("{deadline}\n{ON_LOOPBACK}"));
        Self { job, size, address, reservation: socket }
    }

    fn rank(&self, rank: u32, flags: &str) -> Command {
        let flags = format!("--rendezvous {} {flags}", self.address);
        let mut command = as_rank(&self.job, rank, self.size, &flags);
        command.env("WIREUP_JOB_KEY", KEY);
        command
    }

    fn start(&self, rank: u32, flags: &str) -> Running {
        start(&mut self.rank(rank, flags))
    }
}

fn as_rank(job: &Job, rank: u32, size: u32, flags: &str) -> Command {
    let mut command = job.wireup(&format!("real job.toml --json {flags}"));
    command.env("WIREUP_RANK", rank.to_string()).env("WIREUP_SIZE", size.to_string());
    command
}

#[track_caller]
fn assert_leaves_quietly(rank: Running) {
    let ended = rank.finish();
    assert_eq!((ended.status, &*ended.stdout, &*ended.stderr), (Some(0), "", ""));
}

#[test]
fn ranks_meet_in_a_folder_and_only_rank_0_speaks() {
    let job = Job::new("tcp", 1, &format!("{PATIENT}\n{ON_LOOPBACK}"));
    let [c, b, a] = [2, 1, 0].map(|rank| start(&mut as_rank(&job, rank, 3, "--rendezvous meet")));
    a.finish().assert_links(3);
    [b, c].into_iter().for_each(assert_leaves_quietly);
    assert_eq!(fs::read_dir(job.path("meet")).unwrap().count(), 0);
}

#[test]
fn a_rank_that_never_starts_is_named() {
    let ended = Meeting::new(2, HASTY).start(0, "").finish();
    ended.assert_names(1, "did not start, or could not reach rank 0, within 1");
}

#[test]
fn a_job_that_never_began_does_not_pass_for_a_failure_that_the_file_allows() {
    let meeting = Meeting::new(2, &format!("{HASTY}\n[expect]\noutcome = \"error\""));
    for rank in [0, 1] {
        assert_eq!(meeting.start(rank, "").finish().json(1)["outcome"], "error");
    }
}

#[test]
fn rank_1_names_a_rank_0_that_never_starts() {
    let meeting = Meeting::new(3, HASTY);
    let summarising = format!("real job.toml --rendezvous {}", meeting.job.path("meet").display());
    let mut in_folder = meeting.job.wireup(&summarising);
    let in_folder = start(in_folder.env("WIREUP_RANK", "1").env("WIREUP_SIZE", "3"));
    let [one, two] = [1, 2].map(|rank| meeting.start(rank, ""));
    one.finish().assert_names(0, "did not start");
    two.finish().assert_error(1, "rank 0: it did not start");
    let summary = in_folder.finish().stdout;
    assert!(summary.contains("3 ranks, real") && summary.contains("no invitation"), "{summary}");
}

#[test]
fn a_killed_rank_is_named_even_if_it_is_rank_0() {
    for (victim, speaker) in [(1, 0), (0, 1)] {
        let meeting = Meeting::new(2, PATIENT);
        let hold = meeting.job.hold(1);
        let mut ranks = [0, 1].map(|rank| Some(meeting.start(rank, "--record log")));
        meeting.job.wait_for_log(0, "/input/input/bound");
        drop(ranks[victim].take());
        hold.release();
        ranks[speaker].take().unwrap().finish().assert_names(victim as u32, "its process ended");
    }
}

/// As a launcher does, the signal goes to every rank or, first, to some.
#[test]
fn a_signal_to_any_rank_shows_the_hang_and_blames_nobody() {
    for signalled in [&[0, 1][..], &[1]] {
        let meeting = Meeting::new(3, PATIENT);
        let hold = meeting.job.hold(2);
        let ranks = [0, 1, 2].map(|rank| meeting.start(rank, "--record log"));
        meeting.job.wait_for_log(1, "/input/input/bound");
        signalled.iter().for_each(|&rank| ranks[rank].signal(Signal::TERM));
        meeting.job.wait_for_log(1, "/end");
        hold.release();
        let [first, others @ ..] = ranks;
        let result = first.finish().json(130);
        assert_eq!([&result["outcome"], &result["failures"]], [&json!("hang"), &json!([])]);
        others.into_iter().for_each(assert_leaves_quietly);
    }
}

/// A listener that never answers stands in for a firewall that drops.
#[test]
fn a_silent_rendezvous_port_is_named_at_the_time_limit() {
    let meeting = Meeting::new(2, "deadline = \"1000s\"");
    let alone = meeting.start(0, "--time-limit 1s").finish();
    alone.assert_names(1, &format!("TCP port {}", meeting.address.port()));
    meeting.reservation.listen(8).unwrap();
    let blocked = meeting.start(1, "--time-limit 1s").finish();
    blocked.assert_names(0, &format!("{}: no answer", meeting.address));
    meeting.start(0, "--ports 1-2").finish().assert_error(2, "not within the ports 1-2");
}

#[test]
fn ranks_whose_pmi_is_closed_meet_in_the_current_folder() {
    let job = Job::new("tcp", 1, &format!("{PATIENT}\n{ON_LOOPBACK}"));
    let [first, second] = ["0", "1"].map(|rank| {
        let variables = [("PMI_RANK", rank), ("PMI_SIZE", "2"), ("PMI_FD", "500")];
        start(job.wireup("real job.toml --json").envs(variables))
    });
    first.finish().assert_links(1);
    assert_leaves_quietly(second);
}

#[test]
fn a_job_of_one_rank_passes_neither_live_nor_replayed() {
    let meeting = Meeting::new(1, PATIENT);
    for ended in [meeting.start(0, "--record log").finish(), meeting.job.run("replay log --json")] {
        assert!(ended.json(1)["unmet"].to_string().contains("srun -n 2"), "{ended:?}");
    }
}

#[test]
fn strangers_and_ranks_of_other_jobs_are_refused_and_the_job_goes_on() {
    let meeting = Meeting::new(2, PATIENT);
    let first = meeting.start(0, "");
    let _strangers = [&[0xa5; 300][..], &[0; 20], b""].map(|bytes| {
        let mut stream = wait_for("rank 0", || TcpStream::connect(meeting.address).ok());
        stream.read_exact(&mut [0; 8]).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    });
    for (name, value) in [("WIREUP_JOB_KEY", &*KEY.to_uppercase()), ("WIREUP_SIZE", "3")] {
        let ended = start(meeting.rank(1, "").env(name, value)).finish();
        ended.assert_error(2, "rank 0 refused rank 1: it has another key");
    }
    assert_leaves_quietly(meeting.start(1, ""));
    first.finish().assert_links(1);
}

#[test]
fn two_processes_with_one_rank_end_the_job_with_one_verdict() {
    let meeting = Meeting::new(3, PATIENT);
    let [first, twin, other_twin] = [0, 1, 1].map(|rank| meeting.start(rank, ""));
    first.finish().assert_names(1, "two processes claim this rank");
    [twin, other_twin].into_iter().for_each(assert_leaves_quietly);
}

#[test]
fn the_key_is_in_no_recording_or_output() {
    let meeting = Meeting::new(2, PATIENT);
    let job = &meeting.job;
    job.write("key", format!("{KEY}\n"));
    fs::set_permissions(job.path("key"), Permissions::from_mode(0o600)).unwrap();
    let mut by_file = meeting.rank(1, "--record log -vv --key-file key");
    let ranks = [meeting.start(0, "--record log -vv"), start(by_file.env_remove("WIREUP_JOB_KEY"))];
    let [a, b] = ranks.map(Running::finish);
    a.assert_links(1);
    assert!(b.stderr.contains("signed"), "{b:?}");
    let files = [log_of(0), log_of(1), "log/job.json".to_owned()].map(|name| job.read(&name));
    let seen = files.concat() + &a.stdout + &a.stderr + &b.stdout + &b.stderr;
    let secret = wireup_protocol::JobKey::new(&[0; 32]).sign(KEY.as_bytes());
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    for form in [KEY.to_owned(), hex(KEY.as_bytes()), hex(&secret)] {
        assert!(!seen.contains(&form));
    }
    job.run("replay log --json").assert_links(1);
}

#[test]
fn a_key_that_is_missing_short_or_open_to_others_is_refused() {
    let meeting = Meeting::new(2, PATIENT);
    let finish = |command: &mut Command| start(command).finish();
    finish(meeting.rank(0, "").env_remove("WIREUP_JOB_KEY")).assert_error(3, "needs a key");
    finish(meeting.rank(0, "").env("WIREUP_JOB_KEY", "short")).assert_error(2, "shorter than 32");
    finish(&mut meeting.rank(0, "--key-file key")).assert_error(2, "cannot read key");
    meeting.job.write("key", KEY);
    for mode in [0o640, 0o604, 0o620] {
        fs::set_permissions(meeting.job.path("key"), Permissions::from_mode(mode)).unwrap();
        finish(&mut meeting.rank(0, "--key-file key")).assert_error(2, "chmod 600");
    }
    finish(&mut as_rank(&meeting.job, 0, 2, "--rendezvous node0 --key-file key"))
        .assert_error(2, "`node0` is a folder");
}

#[test]
fn only_rank_0_complains_of_a_bad_file() {
    for more in ["profile = \"none\"", "[workload]\npattern = \"pairs\"\npairs = [[0, 5]]"] {
        let job = Job::new("tcp", 1, more);
        let [a, b] = [0, 1].map(|rank| start(&mut as_rank(&job, rank, 2, "")).finish());
        a.assert_error(2, "job.toml");
        assert_eq!((b.status, &*b.stderr), (Some(2), ""));
    }
}
