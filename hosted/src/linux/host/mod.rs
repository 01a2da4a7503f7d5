//! What a program finds on its host: files, a name, interfaces and a machine. None of it depends
//! on the real one, but for its programs and data.

mod interfaces;
mod mounts;
mod netlink;
mod procfs;
mod sysfs;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::{User, getegid, geteuid, sethostname};
use wireup_sim::hosting::{Cluster, HostView, Job};

pub(crate) use self::interfaces::{Link, links};
use self::mounts::Root;
pub(crate) use self::netlink::Netlink;
pub(crate) use self::procfs::{ProcFile, Reader, proc_file};
use super::Micros;
use super::error::{OrStop, Result};

/// The wall clock at the start of every run, which is in March 2030.
pub(crate) const EPOCH: Micros = 1_900_000_000_000_000;
/// How long each host has been up by then.
pub(crate) const UPTIME: Micros = 1_000_000_000;
pub(crate) const TICKS_PER_MICROSECOND: u64 = 2000;
pub(crate) const MEMORY: u64 = 16 << 30;
/// For the supervisor, whose root is not the programs'.
pub(crate) const NULL: &str = "/old/dev/null";

const FEWEST_CORES: u32 = 4;
const MOST_CORES: u32 = 1024;
/// The real `/tmp` may hold what other jobs have left there, and launchers look for that.
const TMPDIR: &str = "/run/tmp";
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// Open MPI refuses to run as root, lest it damage the machine. Here it cannot.
const ALLOW_ROOT: [&str; 2] = ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"];
/// The mount namespace is last, since entering it takes away the way to the others.
const NAMESPACES: [&str; 4] = ["net", "uts", "ipc", "mnt"];

pub(crate) fn cores(host: HostView) -> u32 {
    host.ranks.clamp(FEWEST_CORES, MOST_CORES)
}

/// The user, as the machine knows them. It may have to ask a server, so this comes before isolation.
pub(crate) struct Account {
    name: String,
    home: String,
    path: String,
}

impl Account {
    pub(crate) fn of_this_process() -> Self {
        let user = User::from_uid(geteuid()).ok().flatten();
        let home = std::env::home_dir().unwrap_or_else(|| "/".into());
        Self {
            name: user.map_or("user".to_owned(), |user| user.name),
            home: home.to_string_lossy().into_owned(),
            path: std::env::var("PATH").unwrap_or_else(|_| DEFAULT_PATH.to_owned()),
        }
    }
}

pub(crate) struct Hosts<'a> {
    account: &'a Account,
    root: Root,
    /// The supervisor's.
    own: Vec<OwnedFd>,
    /// A host is made when its first process starts.
    made: BTreeMap<usize, Vec<OwnedFd>>,
    /// The device of `/proc`.
    pub(crate) procfs: u64,
}

impl<'a> Hosts<'a> {
    pub(crate) fn new(job: &Job, account: &'a Account) -> Result<Self> {
        let root = Root::build(job, Path::new(&account.home))?;
        let procfs = nix::sys::stat::stat("/proc").or_stop("look at /proc")?.st_dev;
        Ok(Self { account, root, own: namespaces()?, made: BTreeMap::new(), procfs })
    }

    /// What every program starts with.
    pub(crate) fn environment(&self) -> BTreeMap<String, String> {
        let Account { name, home, path } = self.account;
        let all = [
            ("PATH", &**path),
            ("HOME", home),
            ("USER", name),
            ("LOGNAME", name),
            ("TMPDIR", TMPDIR),
        ];
        let all = all.into_iter().chain(ALLOW_ROOT.map(|name| (name, "1")));
        all.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    /// In the order in which to enter them.
    pub(crate) fn namespaces(&mut self, cluster: &Cluster, host: usize) -> Result<&[OwnedFd]> {
        if !self.made.contains_key(&host) {
            let made = self.make(cluster, host)?;
            self.made.insert(host, made);
        }
        Ok(&self.made[&host])
    }

    /// After a loss of power, what a host had in memory is gone.
    pub(crate) fn forget(&mut self, host: usize) {
        self.made.remove(&host);
    }

    /// The supervisor steps into new namespaces, furnishes them, and goes back. The network
    /// namespace stays empty, so no real packet can leave it.
    fn make(&mut self, cluster: &Cluster, host: usize) -> Result<Vec<OwnedFd>> {
        let view = cluster.host(host);
        let name = view.host.own_name();
        let kinds = CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWIPC;
        unshare(kinds | CloneFlags::CLONE_NEWNS)
            .or_stop(format!("make the namespaces of {name}"))?;
        sethostname(name).or_stop(format!("name a host {name} (Linux takes 64 bytes)"))?;
        let files = [
            ("hosts", hosts_file(&view.host.names)),
            ("hostname", format!("{name}\n")),
            ("host.conf", "multi on\n".to_owned()),
            ("resolv.conf", "nameserver 127.0.0.1\n".to_owned()),
            ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n".to_owned()),
            ("passwd", self.users()),
        ];
        self.root.enter_as_host(host, &files, |sys| sysfs::write(sys, view, host))?;
        fs::create_dir_all(TMPDIR).or_stop("make a folder for temporary files")?;
        let made = namespaces()?;
        self.own
            .iter()
            .try_for_each(|own| setns(own, CloneFlags::empty()))
            .or_stop("leave a host")?;
        Ok(made)
    }

    /// A user whom only a directory server knows would have no name.
    fn users(&self) -> String {
        let Account { name, home, .. } = self.account;
        let mut users = fs::read_to_string("/old/etc/passwd").unwrap_or_default();
        if !users.lines().any(|line| line.split(':').next() == Some(name)) {
            users += &format!("{name}:x:{}:{}::{home}:/bin/sh\n", geteuid(), getegid());
        }
        users
    }
}

fn namespaces() -> Result<Vec<OwnedFd>> {
    let open = |kind| File::open(format!("/proc/self/ns/{kind}")).map(OwnedFd::from);
    NAMESPACES.into_iter().map(open).collect::<std::io::Result<_>>().or_stop("hold a namespace")
}

/// `localhost` comes first, since the C library names an address by its first line.
fn hosts_file(names: &wireup_protocol::host::Names) -> String {
    let shared = names.network.iter().filter(|(name, _)| !names.own.contains_key(*name));
    let mut all: Vec<_> = shared.chain(names.own.iter()).collect();
    all.sort_by_key(|(name, _)| (*name != "localhost", !name.contains('.')));
    let lines =
        all.into_iter().flat_map(|(name, ips)| ips.iter().map(move |ip| format!("{ip} {name}\n")));
    lines.collect()
}
