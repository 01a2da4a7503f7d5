//! Past each limit in `docs/reference/limits.md`, the refusal comes before memory or time runs out.

use std::fs::File;

use crate::folder::{Ended, Folder, JOB};

/// 400 MiB of address space, and ten seconds of processor time.
const CAPS: &str = "ulimit -v 409600; ulimit -t 10";

#[track_caller]
fn refuses(folder: &Folder, arguments: &str, what: &str) {
    let ended = Ended::of(&mut folder.command(CAPS, arguments));
    ended.refused(2, what);
    ended.refused(2, "the limit is");
}

fn job(hosts: u32, ranks: u32, interfaces: usize, more: &str) -> String {
    let interface = |nth| format!("{{ name = 'eth{nth}', addrs = ['fd00:{nth}::1/64'] }},");
    let interfaces: String = (0..interfaces).map(interface).collect();
    format!(
        "engine = 'fast'\nprotocol.name = 'tcp'\n[[hosts]]\nname = 'n'\ncount = {hosts}\nranks = {ranks}\ninterfaces = [{interfaces}]\n{more}"
    )
}

fn rounds(count: usize, size: &str) -> String {
    format!("[workload]\nmessages = [{}]", format!("'{size}',").repeat(count))
}

fn huge(folder: &Folder, name: &str, bytes: u64) {
    folder.write(name, "");
    File::create(folder.path(name)).unwrap().set_len(bytes).unwrap();
}

#[test]
fn a_scenario_past_a_limit_is_refused() {
    let faults = |count, keys: &str| format!("[[faults]]\n{keys}\n").repeat(count);
    let ring = "[workload]\npattern = 'ring'\n";
    let everywhere = faults(5000, "kind = 'link-down'\non = '*/*'");
    let strangers = "kind = 'stranger'\nrank = 0\ncount = 10000";
    for (text, what) in [
        (job(u32::MAX, 1, 1, ""), "many hosts"),
        (job(1, u32::MAX, 1, ""), "many ranks on one host"),
        (job(1 << 20, 2, 1, ring), "many ranks"),
        (job(1, 1, 1025, ""), "many interfaces on one host"),
        (job(1 << 20, 1, 3, ring), "many interfaces, addresses and routes"),
        (job(64, 1 << 14, 1000, ring), "many addresses, counted once for each rank"),
        (job(1 << 20, 1, 1, ""), "many pairs"),
        (job(4096, 1, 100, ""), "many connections"),
        (job(1 << 20, 1, 1, ring).replace("'n'", &format!("'{}'", "n".repeat(9999))), "in a name"),
        (job(2, 1, 1, &rounds(1, "257MiB")), "too much"),
        (job(1000, 1, 1, &rounds(1, "256MiB")), "many bytes at once"),
        (job(16, 1, 1, &rounds(1000, "256MiB")), "many bytes in all"),
        (job(1000, 1, 1, &rounds(5000, "0B")), "many messages"),
        (job(2, 1, 1, &faults(10_001, "kind = 'pause'\nrank = 0")), "many faults"),
        (job(2, 1, 1, &faults(256, "kind = 'crash'\nrank = 0\nrestart_after = '1s'")), "restarts"),
        (job(2, 1, 1, &faults(11, strangers)), "many strangers in all"),
        (job(1000, 1, 20, &format!("{ring}{everywhere}")), "that patterns match"),
        (job(65, 1, 1, "[schedule]\nsteps = []"), "many ranks for a [schedule]"),
        (format!("time_limit = '1001h'\n{JOB}"), "too much"),
        (format!("a = {}", "[".repeat(1 << 20)), "many levels of nesting"),
        (format!("[{}a]", "a.".repeat(1 << 20)), "many levels of nesting"),
        (format!("a = {}", "{a.a.a.a.a.a.a.a = ".repeat(9)), "many levels of nesting"),
        (format!("a = [{}]", "[],".repeat(3 << 20)), "many words, signs and spaces"),
    ] {
        refuses(&Folder::with_job(text), "run job.toml", what);
    }
}

#[test]
fn a_job_that_cannot_fit_in_memory_is_refused_before_it_starts() {
    let folder = Folder::with_job(job(3000, 1, 1, ""));
    for command in ["run job.toml", "sweep job.toml"] {
        Ended::of(&mut folder.command("ulimit -v 1048576", command))
            .refused(3, "the job needs over");
    }
}

/// These are so long that the file has to be parsed before they can be counted.
#[test]
fn a_list_past_its_limit_is_refused() {
    let steps = format!("[schedule]\nsteps = [{}]", "'',".repeat((1 << 20) + 1));
    for (more, what) in [(steps, "many steps"), (rounds((1 << 20) + 1, "0B"), "many rounds")] {
        let folder = Folder::with_job(job(2, 1, 1, &more));
        Ended::of(&mut folder.command("ulimit -v 1048576", "run job.toml")).refused(2, what);
    }
}

#[test]
fn a_huge_or_endless_file_is_refused() {
    let folder = Folder::new();
    huge(&folder, "big.toml", 1 << 32);
    for command in ["run", "sweep", "check", "explain", "real --local"] {
        refuses(&folder, &format!("{command} big.toml"), "too large");
    }
    refuses(&folder, "run /dev/zero", "too large");

    huge(&folder, "capture", 60 << 20);
    let host = |nth| format!("[[hosts]]\nname = 'n{nth}'\nip_addr = 'capture'\n");
    folder.write("job.toml", JOB.to_owned() + &(0..20).map(host).collect::<String>());
    refuses(&folder, "run job.toml", "many bytes of captures");
    folder.write("job.toml", format!("{JOB}ip_route = [{}]", "'capture',".repeat(17)));
    refuses(&folder, "run job.toml", "many files of routes");

    huge(&folder, "out/shard-0-of-1.json", 1 << 32);
    folder.write("job.toml", JOB);
    refuses(&folder, "merge out", "too large");
    refuses(&folder, "sweep job.toml --out out", "too large");

    huge(&folder, "run/job.json", 1 << 32);
    refuses(&folder, "replay run", "job.json: it is too long");
    folder.write("run/job.json", include_str!("../real/recording/job.json"));
    huge(&folder, "run/rank-0.jsonl", 1 << 32);
    refuses(&folder, "replay run", "line 1: it is too long");
    folder.write("run/rank-0.jsonl", format!("[{}0]\n", "0,".repeat(20 << 20)));
    refuses(&folder, "replay run", "too many values");
}
