//! `wireup real --local`.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};

use rustix::process::{Pid, Signal, kill_process};

use crate::rig::{Hold, Job, PATIENT, Running, WIREUP, log_of, parent_of, start, wait_for};

const LOCAL: &str = "real job.toml --local --json";
const RECORDED: &str = "real job.toml --local --json --record log";

#[test]
fn eight_ranks_have_28_links_under_each_protocol() {
    for (protocol, profile, transport) in [
        ("tcp", "robust", "tcp"),
        ("tcp", "ompi-4", "tcp"),
        ("tcp", "ompi-5", "tcp"),
        ("psm", "robust", "psm"),
        ("stack", "robust", "local"),
    ] {
        let job = Job::new(protocol, 8, PATIENT);
        let result = job.run(&format!("{LOCAL} --profile {profile}")).assert_links(28);
        assert_eq!([&result["engine"], &result["profile"]], ["real", profile]);
        assert_eq!(result["connect_times"]["pairs"], 28);
        for link in result["links"].as_array().unwrap() {
            let found = [&link["transport"], &link["a_addr"], &link["b_addr"]];
            assert_eq!(found, [transport, "127.0.0.1", "127.0.0.1"]);
        }
    }
}

#[test]
fn the_stacks_connect_and_replay_whatever_their_variables_say() {
    let elsewhere = "[env]\nMASTER_ADDR = \"nowhere.invalid\"\nUCX_NET_DEVICES = \"ib9\"";
    for (profile, links) in
        [("gloo", 6), ("nccl", 12), ("nccl-2.21", 12), ("ucx", 6), ("ucx-1.13", 6)]
    {
        let job = Job::new("tcp", 4, &format!("{PATIENT}\n{elsewhere}"));
        job.run(&format!("{RECORDED} --profile {profile}")).assert_links(links);
        job.run("replay log --json").assert_links(links);
    }
}

#[test]
fn pairs_take_their_turns_in_order() {
    let job = Job::new("tcp", 4, &format!("{PATIENT}\n[workload]\norder = \"in-turn\""));
    job.run(RECORDED).assert_links(6);
    let turns = |rank| job.log(rank).into_iter().filter_map(|line| line.get("turn").cloned());
    let mut turns: Vec<_> = (0..4).flat_map(turns).collect();
    let pairs = |turns: &[serde_json::Value]| -> Vec<_> {
        turns
            .iter()
            .map(|line| format!("{}-{}", line["turn"]["from"], line["turn"]["to"]))
            .collect()
    };
    turns.sort_by_key(|line| line["at"].as_u64());
    assert_eq!(pairs(&turns), ["0-1", "0-2", "0-3", "1-2", "1-3", "2-3"]);
    job.run("replay log --json").assert_links(6);
}

#[test]
fn messages_larger_than_a_socket_buffer_arrive() {
    let more = format!("{PATIENT}\n[workload]\nmessages = [\"8MiB\"]");
    Job::new("tcp", 2, &more).run(LOCAL).assert_links(1);
}

#[test]
fn no_run_passes_for_a_fault_that_it_left_out() {
    let fault = "[[faults]]\nkind = \"crash\"\nrank = 1\nat = \"0s\"";
    let job = Job::new("tcp", 2, &format!("{PATIENT}\n{fault}"));
    job.run(LOCAL).assert_error(2, "--without-faults");
    let optional = Job::new("tcp", 2, &format!("{PATIENT}\n{fault}\noptional = true"));
    let chaos = Job::new("tcp", 2, &format!("{PATIENT}\n[chaos]\nfaults = [\"pause\"]"));
    for (ended, left_out) in [
        (job.run("real job.toml --local --without-faults"), "crash"),
        (optional.run("real job.toml --local"), "crash"),
        (chaos.run("real job.toml --local"), "[chaos]"),
    ] {
        let (_, listed) = ended.stdout.split_once("Not applied").expect(&ended.stderr);
        assert!(listed.contains(left_out), "{ended:?}");
        assert!(listed.ends_with("PASSED, without the file's faults\n"), "{ended:?}");
    }
}

#[test]
fn a_flag_that_cannot_act_is_refused_and_one_that_did_not_act_fails_the_run() {
    for (flag, words) in [("--drop-datagrams 50", "datagram"), ("--slow-accept 1s", "queue pair")] {
        let run = |protocol| Job::new(protocol, 2, PATIENT).run(&format!("{LOCAL} {flag}"));
        run("tcp").assert_error(2, words);
        assert!(run("stack").json(1)["unmet"][0].as_str().unwrap().contains(words));
    }
    let lossy = Job::new("psm", 2, PATIENT);
    let result = lossy.run(&format!("{LOCAL} --drop-datagrams 100 --time-limit 2s")).json(1);
    assert_eq!(result["unmet"].as_array().unwrap().len(), 1, "{result}");
    assert!(result["stuck"][0]["cause"].as_str().unwrap().contains("none arrived"), "{result}");
}

/// The ports are below Linux's ephemeral ones, so that no other test is given them.
#[test]
fn every_listener_keeps_to_the_range_of_ports() {
    for (protocol, profile) in [("tcp", "robust"), ("tcp", "ompi-4"), ("psm", "robust")] {
        let job = Job::new(protocol, 3, PATIENT);
        job.run(&format!("{RECORDED} --profile {profile} --ports 21700-21739")).assert_links(3);
        let bound =
            if protocol == "psm" { "datagram-bound/address/Ok/port" } else { "bound/port/Ok" };
        let mut ports: Vec<_> = (0..3)
            .map(|rank| job.wait_for_log(rank, &format!("/input/input/{bound}")).as_u64().unwrap())
            .collect();
        let fixed = job.wait_for_log(0, "/start/boot/fixed_addresses");
        let fixed: BTreeSet<SocketAddr> = serde_json::from_value(fixed).unwrap();
        assert_eq!(fixed.len(), 3);
        ports.extend(fixed.iter().map(|address| u64::from(address.port())));
        assert!(ports.iter().all(|port| (21700..=21739).contains(port)), "{ports:?}");
    }
    let taken = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = taken.local_addr().unwrap().port();
    let ended = Job::new("tcp", 2, "").run(&format!("{LOCAL} --ports {port}-{port}"));
    ended.assert_error(3, "none of the ports");
}

/// The ranks hear of the fence's end one by one, so a hello can overtake its sender's card.
#[test]
fn a_look_up_during_the_fence_waits_for_the_cards() {
    let job = Job::new("tcp", 3, &format!("profile = \"ompi-4\"\n{PATIENT}"));
    let hold = job.hold(2);
    let running = start(&mut job.wireup(RECORDED));
    let port = job.wait_for_log(0, "/input/input/bound/port/Ok").as_u64().unwrap() as u16;
    let number = job.wait_for_log(0, "/start/boot/job").as_u64().unwrap() as u32;
    let hello = [&number.to_be_bytes()[..], &1u32.to_be_bytes(), b"OPAL-TCP-BTL\0\0\0\0"].concat();
    let mut early = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    early.write_all(&hello).unwrap();
    job.wait_for_log(0, "/outputs/0/get");
    hold.release();
    let published = job.wait_for_log(1, "/outputs/0/put/card");
    assert_eq!(job.wait_for_log(0, "/input/input/got/card"), published);
    running.signal(Signal::INT);
    running.finish();
}

/// The last rank is held, so it is the only one whose listener gets no strangers.
fn sixty_four_ranks_connect_among_strangers() {
    let job = Job::new("tcp", 64, PATIENT);
    let hold = job.hold(63);
    let running = start(&mut job.wireup(RECORDED));
    let mut strangers = Vec::new();
    for rank in 0..63 {
        let port = job.wait_for_log(rank, "/input/input/bound/port/Ok").as_u64().unwrap() as u16;
        let half_a_header = b"WIREUP\0\x01\0\0\0\x01";
        for bytes in [&[0xa5; 300][..], half_a_header, b""] {
            let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
            stream.write_all(bytes).unwrap();
            strangers.push((rank, stream.local_addr().unwrap().to_string(), stream));
        }
    }
    for (rank, address, _) in &strangers {
        let accepted = format!("\"remote\":\"{address}\"");
        wait_for("an accept", || job.read(&log_of(*rank)).contains(&accepted).then_some(()));
    }
    hold.release();
    running.finish().assert_links(2016);
}

#[test]
fn junk_half_a_header_and_silence_do_not_stop_64_ranks() {
    sixty_four_ranks_connect_among_strangers();
}

#[test]
#[ignore = "takes a minute or so"]
fn twenty_times_out_of_twenty() {
    for _ in 0..20 {
        sixty_four_ranks_connect_among_strangers();
        Job::new("tcp", 64, PATIENT).run(LOCAL).assert_links(2016);
    }
}

/// Four ranks in the middle of wire-up, waiting for rank 3.
fn stalled(job: &Job) -> (Running, Hold, Vec<Pid>) {
    let hold = job.hold(3);
    let running = start(&mut job.wireup(RECORDED));
    (0..3).for_each(|rank| _ = job.wait_for_log(rank, "/input/input/bound"));
    let ranks = running.children();
    assert_eq!(ranks.len(), 4);
    (running, hold, ranks)
}

/// The rank, the size and the invitation that a child was given.
fn seat_of(pid: Pid) -> String {
    let environment = fs::read_to_string(format!("/proc/{}/environ", pid.as_raw_nonzero()));
    let seat = |variable: &str| variable.strip_prefix("WIREUP_LOCAL_RANK=").map(str::to_owned);
    environment.unwrap().split('\0').find_map(seat).unwrap()
}

fn none_is_running(ranks: &[Pid]) -> bool {
    ranks.iter().all(|&pid| parent_of(pid).is_none())
}

#[test]
fn a_killed_rank_is_named_and_nothing_is_left_running() {
    let job = Job::new("tcp", 4, PATIENT);
    let (running, _hold, ranks) = stalled(&job);
    let victim = ranks.iter().find(|&&pid| seat_of(pid).starts_with("3 ")).unwrap();
    kill_process(*victim, Signal::KILL).unwrap();
    running.finish().assert_names(3, "its process ended");
    assert!(none_is_running(&ranks));

    fs::remove_file(job.path(&log_of(3))).unwrap();
    job.run("replay log --json").assert_names(3, "its log ends before the job did");
}

#[test]
fn an_interrupt_says_what_was_pending_and_leaves_nothing_running() {
    let job = Job::new("tcp", 4, PATIENT);
    let (running, hold, ranks) = stalled(&job);
    running.signal(Signal::INT);
    job.wait_for_log(0, "/end");
    hold.release();
    let result = running.finish().json(130);
    assert_eq!(result["outcome"], "hang");
    assert_eq!(result["stuck_count"], 4);
    assert!(none_is_running(&ranks));
}

#[test]
fn the_ranks_leave_when_their_parent_is_killed() {
    let job = Job::new("tcp", 4, PATIENT);
    let (running, hold, ranks) = stalled(&job);
    running.signal(Signal::KILL);
    hold.release();
    wait_for("the ranks to leave", || none_is_running(&ranks).then_some(()));
}

#[test]
fn each_job_has_its_own_key_which_is_in_no_command_line_recording_or_output() {
    let keys = [(); 2].map(|()| {
        let job = Job::new("tcp", 4, PATIENT);
        let (running, hold, ranks) = stalled(&job);
        let key = seat_of(ranks[0]).rsplit(' ').next().unwrap()[..64].to_owned();
        let command_line = format!("/proc/{}/cmdline", ranks[0].as_raw_nonzero());
        let mut seen = fs::read_to_string(command_line).unwrap();
        hold.release();
        let ended = running.finish();
        ended.assert_links(6);
        seen.extend((0..3).map(|rank| job.read(&log_of(rank))));
        seen.extend([job.read("log/job.json"), ended.stdout, ended.stderr]);
        assert!(!seen.contains(&key));
        key
    });
    assert_eq!(BTreeSet::from(keys).len(), 2);
}

#[test]
fn a_soft_descriptor_limit_is_raised_and_a_hard_one_is_explained() {
    let job = Job::new("tcp", 16, PATIENT);
    let under = |limit: &str| {
        let script = format!("ulimit {limit} && exec \"$0\" {LOCAL}");
        start(job.command("/bin/sh").args(["-c", &script, WIREUP])).finish()
    };
    under("-Sn 20").assert_links(120);
    under("-n 20").assert_error(3, "needs at least 32 open files, and the hard limit is 20");
    under("-n 32").assert_links(120);
}

#[test]
fn jobs_that_cannot_run_say_why() {
    Job::new("tcp", 2, "").run("real job.toml").assert_error(3, "no launcher");
    Job::new("cts", 2, "").run(LOCAL).assert_error(3, "needs RDMA devices");
    Job::new("tcp", 9000, "[workload]\npattern = \"ring\"")
        .run(LOCAL)
        .assert_error(2, "the limit is 8192");
    let job = Job::new("tcp", 2, "");
    job.write("job.toml", "[protocol]\nname = \"tcp\"\n");
    job.run(LOCAL).assert_error(2, "--local needs a [[hosts]] table");
}
