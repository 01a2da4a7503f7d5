//! `wireup real` on Soft-RoCE and soft-iWARP. `lab/verbs` runs these in a guest that has both.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

const WIREUP: &str = env!("CARGO_BIN_EXE_wireup");
/// Each device, its address, and its fabric's name in a scenario.
const DEVICES: [(&str, &str, &str); 2] =
    [("rxe0", "192.0.2.1", "roce"), ("siw0", "198.51.100.1", "iwarp")];
const EIGHT_BUFFERS: &str = "btl_openib_receive_queues = 'P,128,8,6,4'";

/// As a recording spells it.
const NOT_READY: &str = "receiver-not-ready";

struct Job(TempDir);

impl Job {
    /// `more` continues the `[protocol.mca]` table. The limits allow for an emulator on a busy host.
    fn new(protocol: &str, profile: &str, device: &str, ranks: u32, more: &str) -> Self {
        let job = Self(tempfile::tempdir().unwrap());
        let text = format!(
            "format = 1\ntime_limit = '200s'\nhosts = [{{ name = 'node', ranks = {ranks} }}]\n\
             [protocol]\nname = '{protocol}'\nprofile = '{profile}'\ndeadline = '150s'\n\
             [protocol.mca]\nbtl_openib_if_include = '{device}'\n{more}"
        );
        std::fs::write(job.path("job.toml"), text).unwrap();
        job
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn log(&self, rank: u32) -> String {
        std::fs::read_to_string(self.path(&format!("log/rank-{rank}.jsonl"))).unwrap_or_default()
    }

    /// Runs `wireup ARGUMENTS --json` in a shell, after `before`.
    fn start(&self, before: &str, arguments: &str) -> Child {
        let line = format!("{before} {WIREUP} {arguments} --json");
        let mut shell = Command::new("sh");
        shell.args(["-c", &line]).current_dir(self.0.path());
        shell.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    fn run(&self, arguments: &str) -> Value {
        verdict(self.start("exec", arguments))
    }

    fn local(&self, flags: &str) -> Value {
        self.run(&format!("real job.toml --local {flags}"))
    }

    fn rank(&self, rank: u32, size: u32, wrapper: &str) -> Child {
        let before = format!("WIREUP_RANK={rank} WIREUP_SIZE={size} exec {wrapper}");
        self.start(&before, "real job.toml")
    }
}

fn verdict(child: Child) -> Value {
    let output = child.wait_with_output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("no verdict: {output:?}"))
}

fn rounds(count: usize) -> String {
    format!("[workload]\nmessages = {:?}", vec!["8B"; count])
}

fn each<'a>(result: &'a Value, list: &str, key: &str) -> Vec<&'a str> {
    result[list].as_array().unwrap().iter().map(|item| item[key].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_links(result: &Value, count: usize, transport: &str, address: &str) {
    assert_eq!(result["passed"], true, "{result}");
    assert_eq!(each(result, "links", "transport"), vec![transport; count], "{result}");
    assert_eq!(each(result, "links", "a_addr"), vec![address; count], "{result}");
}

#[track_caller]
fn assert_exit_3(output: &Output, advice: &str) {
    assert_eq!(output.status.code(), Some(3), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains(advice), "{output:?}");
}

#[test]
#[ignore = "needs the guest"]
fn credits_carry_a_thousand_messages_each_way_through_eight_buffers() {
    // In each round both ends send a message and an answer. The last ones overrun the queue.
    let sizes = [vec!["8B"; 498], vec!["4KiB"; 2]].concat();
    let more = format!("{EIGHT_BUFFERS}\n[workload]\nmessages = {sizes:?}");
    for (device, address, _) in DEVICES {
        for profile in ["openib", "robust"] {
            let job = Job::new("cts", profile, device, 4, &more);
            let result = job.local("--record log");
            assert_links(&result, 6, "cts", address);
            assert!(result["marks"]["credit message sent"].as_u64() > Some(0), "{result}");
            // `robust` would get over a lost queue pair, so the verdict alone would hide one.
            assert_eq!(result["marks"].get("chunk sent again"), None, "{result}");
            for log in (0..4).map(|rank| job.log(rank)) {
                assert!(!log.contains(NOT_READY));
                assert!(log.matches(r#""deliver""#).count() >= 3 * 1000);
            }
        }
    }
}

#[test]
#[ignore = "needs the guest"]
fn a_slow_receiver_fails_no_cts_as_simulated_and_no_other_profile() {
    let accounts = |result: &Value| -> Vec<String> {
        // What follows the address, such as "failed (receiver not ready)".
        let ending = |detail: &str| detail.splitn(6, ' ').last().unwrap().to_owned();
        let (reasons, details) =
            (each(result, "failures", "reason"), each(result, "failures", "detail"));
        reasons
            .iter()
            .zip(details)
            .map(|(reason, detail)| format!("{reason}: {}", ending(detail)))
            .collect()
    };
    for (device, address, fabric) in DEVICES {
        let job = Job::new("cts", "no-cts", device, 2, "");
        let simulated = format!(
            "format = 1\nprotocol = {{ name = 'cts', profile = 'no-cts' }}\n[[hosts]]\nname = 'n'\ncount = 2\n\
             interfaces = [{{ name = 'eth0', addrs = ['10.0.0.1/24'], rdma = '{fabric}' }}]"
        );
        std::fs::write(job.path("simulated.toml"), simulated).unwrap();
        let runs = (0..12).map(|seed| job.run(&format!("run simulated.toml --seed {seed}")));
        let predicted: BTreeSet<_> = runs.flat_map(|run| accounts(&run)).collect();

        let result = job.local("--slow-accept 3s --record log");
        assert_eq!(result["outcome"], "error", "{result}");
        // The sender then closes the queue pair, which the receiver may report too.
        let is_predicted = accounts(&result).iter().any(|account| predicted.contains(account));
        assert!(is_predicted, "{result} is not among {predicted:?}");
        assert_eq!((job.log(0) + &job.log(1)).contains(NOT_READY), fabric == "roce");
        for profile in ["openib", "robust"] {
            let result = job.local(&format!("--slow-accept 300ms --profile {profile}"));
            assert_links(&result, 1, "cts", address);
        }
    }
}

#[test]
#[ignore = "needs the guest"]
fn psm_connects_over_datagrams_in_spite_of_loss() {
    let job = Job::new("psm", "robust", "rxe0", 8, "[workload]\nmessages = ['8B', '4KiB']");
    assert_links(&job.local(""), 28, "psm", "192.0.2.1");
    assert_links(&job.local("--drop-datagrams 20"), 28, "psm", "192.0.2.1");
    assert_eq!(job.local("--drop-datagrams 100 --time-limit 2s")["link_count"], 0);
}

#[test]
#[ignore = "needs the guest"]
fn a_killed_rank_is_named() {
    for (device, ..) in DEVICES {
        for profile in ["openib", "robust"] {
            let job =
                Job::new("cts", profile, device, 3, &format!("{EIGHT_BUFFERS}\n{}", rounds(1000)));
            let mut parent = job.start("exec", "real job.toml --local --record log");
            while job.log(2).matches("received").count() < 20 {
                assert!(parent.try_wait().unwrap().is_none(), "{}", verdict(parent));
                std::thread::sleep(Duration::from_millis(50));
            }
            // In the order in which they were started.
            let children =
                std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", parent.id()))
                    .unwrap();
            let victim = children.split(' ').nth(2).unwrap();
            assert!(Command::new("kill").args(["-KILL", victim]).status().unwrap().success());
            let result = verdict(parent);
            assert_eq!(result["outcome"], "error", "{result}");
            let failure = &result["failures"][0];
            assert!(failure["peer"] == 2 || failure["rank"] == 2, "{result}");
        }
    }
}

#[test]
#[ignore = "needs the guest"]
fn recordings_replay() {
    for (protocol, (device, address, _)) in
        [("cts", DEVICES[0]), ("cts", DEVICES[1]), ("psm", DEVICES[0])]
    {
        let job = Job::new(protocol, "robust", device, 3, "");
        let (live, replayed) = (job.local("--record log"), job.run("replay log"));
        assert_links(&replayed, 3, protocol, address);
        assert_eq!(live["trace_hash"], replayed["trace_hash"]);
    }
}

#[test]
#[ignore = "needs the guest"]
fn the_stack_uses_verbs_where_both_ends_have_it_and_tcp_elsewhere() {
    let bare_host = "set -e; /opt/ip netns add bare; /opt/ip link add eth0 up type veth peer name eth0 netns bare
        /opt/ip addr add 203.0.113.1/24 dev eth0; /opt/ip -n bare addr add 203.0.113.2/24 dev eth0
        /opt/ip -n bare link set eth0 up; /opt/ip -n bare link set lo up";
    assert!(Command::new("sh").args(["-c", bare_host]).status().unwrap().success());
    let more = "btl = 'openib,tcp,self'\nbtl_tcp_if_include = 'eth0'";
    for profile in ["r2", "robust"] {
        let job = Job::new("stack", profile, "rxe0", 3, more);
        let [first, others @ ..] = [(0, ""), (1, ""), (2, "/opt/ip netns exec bare")]
            .map(|(rank, wrapper)| job.rank(rank, 3, wrapper));
        let result = verdict(first);
        others.into_iter().for_each(|rank| _ = rank.wait_with_output());
        assert_eq!(each(&result, "links", "transport"), ["cts", "tcp", "tcp"], "{result}");
        assert_eq!(result["passed"], true, "{result}");
    }

    let job = Job::new("cts", "robust", "rxe0", 2, "");
    let without_device = job.start("/opt/ip netns exec bare", "real job.toml --local");
    assert_exit_3(&without_device.wait_with_output().unwrap(), "rdma link");
}

#[test]
#[ignore = "needs the guest"]
fn too_little_locked_memory_says_what_to_do() {
    for (protocol, profile) in [("cts", "openib"), ("cts", "robust"), ("psm", "robust")] {
        let job = Job::new(protocol, profile, "rxe0", 2, "");
        let limited = "ulimit -l 64; /opt/setpriv --bounding-set -ipc_lock";
        let output = job.start(limited, "real job.toml --local").wait_with_output().unwrap();
        assert_exit_3(&output, "ulimit -l");
    }
}

#[test]
#[ignore = "needs the guest"]
fn a_queue_deeper_than_the_devices_is_not_blamed_on_locked_memory() {
    // Soft-iWARP holds 32,768 receives, and the reserve comes on top of these buffers.
    let job = Job::new("cts", "robust", "siw0", 2, "btl_openib_receive_queues = 'P,4,32767'");
    let result = job.local("");
    assert!(each(&result, "violations", "detail")[0].contains("more than 32768"), "{result}");
}

#[test]
#[ignore = "needs the guest"]
fn a_filter_may_name_a_port() {
    assert_links(&Job::new("cts", "openib", "rxe0:1", 2, "").local(""), 1, "cts", DEVICES[0].1);
    let other_port =
        Job::new("cts", "openib", "rxe0:2", 2, "").start("exec", "real job.toml --local");
    assert!(!other_port.wait_with_output().unwrap().status.success());
}
