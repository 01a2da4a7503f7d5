//! The files of `/proc`. Most tell of the real machine or count real time, so each is passed on,
//! written anew or denied.

use std::fs;
use std::net::IpAddr;

use wireup_protocol::host::{IpNet, RouteKind, Table};
use wireup_sim::hosting::HostView;

use super::interfaces::scope;
use super::{EPOCH, MEMORY, TICKS_PER_MICROSECOND, UPTIME, cores, links, sysfs};
use crate::linux::Micros;

/// Those of a process that are the same in every run.
const STEADY_OF_A_PROCESS: &str = "cmdline comm environ auxv limits mem children personality \
    oom_score_adj oom_adj uid_map gid_map setgroups coredump_filter attr/current";
const STEADY: &str = "version filesystems devices cgroups";
const CHANGING_SETTINGS: &str =
    "kernel/random/ fs/file-nr fs/inode- fs/dentry-state fs/aio-nr kernel/pty/nr vm/stat_refresh";
/// The lines of `status` that are the same in every run.
const STEADY_STATUS: &str = "Name Umask Tgid Ngid Pid PPid Uid Gid NStgid NSpid NSpgid NSsid \
    Threads SigPnd ShdPnd SigBlk SigIgn SigCgt CapInh CapPrm CapEff CapBnd CapAmb NoNewPrivs";
const MOUNTS: [(&str, &str); 4] =
    [("/", "overlay"), ("/proc", "proc"), ("/sys", "sysfs"), ("/dev/shm", "tmpfs")];
/// In pages, for every process.
const SIZE: u64 = 25_000;

pub(crate) enum ProcFile {
    Steady,
    Text(String),
    /// Sixteen random bytes, as a UUID.
    Uuid,
    Denied,
}

pub(crate) struct Reader<'a> {
    pub(crate) view: HostView<'a>,
    pub(crate) host: usize,
    pub(crate) now: Micros,
}

/// `path` is what follows `/proc/`.
pub(crate) fn proc_file(path: &str, reader: &Reader) -> ProcFile {
    let lists = |list: &str, name: &str| list.split_whitespace().any(|listed| listed == name);
    let real = || {
        fs::read(format!("/proc/{path}")).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    };
    let is_id = |part: &&str| *part == "task" || part.parse::<u32>().is_ok();
    let name = path.split('/').skip_while(is_id).collect::<Vec<_>>().join("/");
    let text = match (name.len() < path.len(), &*name) {
        // The supervisor's own command and addresses differ between runs.
        (true, "cmdline") if path.starts_with("1/") => "init\0".to_owned(),
        (true, "stat") if path.starts_with("1/") => {
            format!("1 (init) S 0 1 1{}\n", " 0".repeat(46))
        }
        (true, name) if lists(STEADY_OF_A_PROCESS, name) => return ProcFile::Steady,
        (true, "maps") => real().unwrap_or_default().lines().map(without_inode).collect(),
        (true, "stat") => stat(&real().unwrap_or_default()),
        (true, "statm") => format!("{SIZE} {SIZE} 0 0 0 0 0\n"),
        (true, "status") => status(&real().unwrap_or_default(), cores(reader.view)),
        (true, "cgroup") => "0::/\n".to_owned(),
        (true, "cpuset") => "/\n".to_owned(),
        (true, "mounts") => {
            MOUNTS.map(|(at, kind)| format!("{kind} {at} {kind} rw 0 0\n")).concat()
        }
        (true, "mountinfo") => {
            let line = |(id, (at, kind))| format!("{id} 1 0:{id} / {at} rw - {kind} {kind} rw\n");
            (1..).zip(MOUNTS).map(line).collect()
        }
        (true, "net/if_inet6") => reader.ipv6_addresses(),
        (true, "net/route") => reader.routes(),
        (true, "net/dev") => reader.devices(),
        (false, name) if lists(STEADY, name) => return ProcFile::Steady,
        (false, "cpuinfo") => cpuinfo(&real().unwrap_or_default(), cores(reader.view)),
        (false, "cmdline") => "\n".to_owned(),
        // Some libraries look here for a module's symbol.
        (false, "kallsyms" | "modules") => String::new(),
        (false, "meminfo") => meminfo(),
        (false, "stat") => reader.stat(),
        (false, "loadavg") => "0.00 0.00 0.00 1/1 1\n".to_owned(),
        (false, "uptime") => format!("{0:.2} {0:.2}\n", (UPTIME + reader.now) as f64 / 1e6),
        (false, "sys/net/core/somaxconn") => format!("{}\n", reader.view.somaxconn.unwrap_or(4096)),
        (false, "sys/kernel/random/uuid") => return ProcFile::Uuid,
        (false, "sys/kernel/random/boot_id") => {
            format!("{0:08x}-0000-4000-8000-{0:012x}\n", reader.host + 1)
        }
        (false, name) => {
            let is_steady =
                |it: &str| !CHANGING_SETTINGS.split(' ').any(|start| it.starts_with(start));
            let is_steady = name.strip_prefix("sys/").is_some_and(is_steady);
            return if is_steady { ProcFile::Steady } else { ProcFile::Denied };
        }
        (true, _) => return ProcFile::Denied,
    };
    ProcFile::Text(text)
}

fn without_inode(line: &str) -> String {
    let fields: Vec<&str> = line.splitn(6, ' ').collect();
    let [range, access, offset, _, inode, rest @ ..] = &fields[..] else { return String::new() };
    let path = rest.first().map_or("", |path| path.trim_start());
    format!("{range} {access} {offset} 00:00 {} {path}\n", u8::from(*inode != "0"))
}

/// Every process looks asleep, has used no time, and is of one size.
fn stat(real: &str) -> String {
    let Some((name, rest)) = real.rsplit_once(") ") else { return String::new() };
    let field = |(number, text): (u32, &str)| match number {
        3 if text != "Z" => "S".to_owned(),
        3..=8 | 20 | 25..=28 | 38 | 45..=52 => text.to_owned(),
        18 => "20".to_owned(),
        22 => (UPTIME / 10_000).to_string(),
        23 => (SIZE * 4096).to_string(),
        24 => SIZE.to_string(),
        _ => "0".to_owned(),
    };
    format!(
        "{name}) {}\n",
        (3..).zip(rest.split_whitespace()).map(field).collect::<Vec<_>>().join(" ")
    )
}

fn status(real: &str, cores: u32) -> String {
    let is_steady =
        |line: &&str| STEADY_STATUS.split_whitespace().any(|it| line.split(':').next() == Some(it));
    let mut text: String = real.lines().filter(is_steady).map(|line| format!("{line}\n")).collect();
    text +=
        if real.contains("State:\tZ") { "State:\tZ (zombie)\n" } else { "State:\tS (sleeping)\n" };
    text.extend(
        ["VmPeak", "VmSize", "VmHWM", "VmRSS"].map(|name| format!("{name}:\t{} kB\n", SIZE * 4)),
    );
    let (mask, last) = (sysfs::mask(cores, |_| true), cores - 1);
    text + &format!(
        "TracerPid:\t0\nCpus_allowed:\t{mask}\nCpus_allowed_list:\t0-{last}\nMems_allowed:\t1\nMems_allowed_list:\t0\n"
    )
}

/// The real processor's make and features, since programs run on it.
fn cpuinfo(real: &str, cores: u32) -> String {
    let kept = ["vendor_id", "cpu family", "model", "stepping", "cache size", "flags", "clflush"];
    let first = real.lines().take_while(|line| !line.is_empty());
    let lines = first.filter(|line| kept.iter().any(|name| line.starts_with(name)));
    let make: String =
        lines.map(|line| line.replace(" rdrand", "").replace(" rdseed", "") + "\n").collect();
    let core = |core| {
        format!(
            "processor\t: {core}\n{make}cpu MHz\t\t: {TICKS_PER_MICROSECOND}.000\nphysical id\t: 0\n\
            siblings\t: {cores}\ncore id\t\t: {core}\ncpu cores\t: {cores}\n\n"
        )
    };
    (0..cores).map(core).collect()
}

fn meminfo() -> String {
    let whole = ["MemTotal", "MemFree", "MemAvailable"].map(|name| (name, MEMORY >> 10));
    let none = ["Buffers", "Cached", "Active", "Inactive", "SwapTotal", "SwapFree", "Shmem"]
        .map(|name| (name, 0));
    let sizes = whole.into_iter().chain(none).chain([("Hugepagesize", 2048)]);
    sizes.map(|(name, size)| format!("{name}: {size} kB\n")).collect::<String>()
        + "HugePages_Total: 0\nHugePages_Free: 0\n"
}

impl Reader<'_> {
    fn stat(&self) -> String {
        let names = ["cpu ".to_owned()]
            .into_iter()
            .chain((0..cores(self.view)).map(|core| format!("cpu{core}")));
        let idle = names
            .map(|name| format!("{name} 0 0 0 {} 0 0 0 0 0 0\n", (UPTIME + self.now) / 10_000));
        idle.collect::<String>() + &format!("btime {}\n", (EPOCH - UPTIME) / 1_000_000)
    }

    fn ipv6_addresses(&self) -> String {
        let mut text = String::new();
        for link in links(self.view, self.host) {
            for (net, _) in link.addresses(true) {
                let IpAddr::V6(ip) = net.addr() else { continue };
                let scope = match scope(net.addr()) {
                    libc::RT_SCOPE_HOST => 0x10,
                    libc::RT_SCOPE_LINK => 0x20,
                    _ => 0,
                };
                let (bits, name, len) = (ip.to_bits(), &link.interface.name, net.prefix_len());
                text +=
                    &format!("{bits:032x} {:02x} {len:02x} {scope:02x} 80 {name:>8}\n", link.index);
            }
        }
        text
    }

    fn routes(&self) -> String {
        let host = self.view.host;
        let mut text =
            "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT\n"
                .to_owned();
        for route in
            host.routes.iter().filter(|it| it.table == Table::MAIN && it.kind == RouteKind::Unicast)
        {
            let (IpNet::V4(to), Some(interface)) = (route.to, route.interface) else { continue };
            let via = if let Some(IpAddr::V4(via)) = route.via { via.octets() } else { [0; 4] };
            let [to, via, mask] =
                [to.network().octets(), via, to.netmask().octets()].map(u32::from_le_bytes);
            let flags = 1 | u32::from(via != 0) << 1 | u32::from(mask == u32::MAX) << 2;
            let (name, metric) = (&host.interfaces[interface].name, route.metric);
            text += &format!(
                "{name}\t{to:08X}\t{via:08X}\t{flags:04X}\t0\t0\t{metric}\t{mask:08X}\t0\t0\t0\n"
            );
        }
        text
    }

    fn devices(&self) -> String {
        let heading = "Inter-|   Receive |  Transmit\n face |bytes packets errs drop fifo frame \
            compressed multicast|bytes packets errs drop fifo colls carrier compressed\n";
        let line = |name: &String| format!("{name:>6}:{}\n", " 0".repeat(16));
        let lines = links(self.view, self.host).into_iter().map(|link| line(&link.interface.name));
        heading.to_owned() + &lines.collect::<String>()
    }
}
