//! The programs' file systems: the machine's own, under a scratch layer in memory.
//!
//! The supervisor's root is a tmpfs, with the machine's root at `/old` and the programs' at `/root`.
//! All hosts share that, as they would a network file system, but for `/tmp`, `/var/tmp`, `/run`,
//! `/dev/shm`, `/sys` and a few files of `/etc`.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::unistd::{chdir, pivot_root};
use wireup_sim::hosting::Job;

use crate::linux::error::{OrStop, Result, Stop};
use crate::linux::isolation::ALLOW_NAMESPACES;
use crate::linux::sys;

const NONE: Option<&str> = None;
/// These are not the machine's.
const MADE_ANEW: [&str; 5] = ["dev", "proc", "run", "sys", "tmp"];
/// There is no `/dev/ptmx`, since Linux delivers a terminal's bytes in real time. Launchers then use pipes.
const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// Root could change the real machine through these.
const READ_ONLY_IN_PROC: [&str; 6] = ["sys", "sysrq-trigger", "irq", "bus", "fs", "acpi"];

pub(super) struct Root {
    layers: usize,
    /// The folders that every host gets on top of all else: where each is, and where it goes.
    shared: Vec<(PathBuf, PathBuf)>,
}

fn under(root: &str, path: &Path) -> PathBuf {
    Path::new(root).join(path.strip_prefix("/").unwrap_or(path))
}

fn tmpfs(at: impl AsRef<Path>) -> io::Result<()> {
    fs::create_dir_all(&at)?;
    Ok(mount(Some("tmpfs"), at.as_ref(), Some("tmpfs"), MsFlags::empty(), NONE)?)
}

fn bind(from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
    Ok(mount(Some(from.as_ref()), to.as_ref(), NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?)
}

/// What cannot be made read-only must not stay in sight.
fn bind_read_only(from: &Path, to: &Path) -> io::Result<()> {
    bind(from, to)?;
    Ok(sys::make_read_only(to).inspect_err(|_| _ = umount2(to, MntFlags::MNT_DETACH))?)
}

impl Root {
    pub(super) fn build(job: &Job, home: &Path) -> Result<Self> {
        let mut root = Self { layers: 0, shared: Vec::new() };
        let refused = |error| Stop::Fatal(format!("cannot mount ({error}): {ALLOW_NAMESPACES}"));
        Self::move_aside().map_err(refused)?;
        sys::make_read_only(Path::new("/probe")).or_stop("run programs before Linux 5.12")?;
        root.show_machine().or_stop("show the machine's files")?;
        let is_kept = |folder: &Path| job.keep.iter().any(|kept| folder.starts_with(kept));
        // A layer cannot copy a folder whose owner the namespace does not know, so that nothing
        // below it could be written. A layer's own top needs no copy.
        let home = Some(home).filter(|home| !home.starts_with(&job.directory));
        for folder in home.into_iter().chain([&*job.directory]) {
            if folder.parent().is_some() && under("/old", folder).is_dir() && !is_kept(folder) {
                let place = root.share(folder).or_stop("share a folder")?;
                root.mirror(&under("/old", folder), &place)
                    .or_stop(format!("show {}", folder.display()))?;
            }
        }
        for folder in &job.keep {
            let shared = root.share(folder).and_then(|place| bind(under("/old", folder), place));
            shared.or_stop(format!("keep {}", folder.display()))?;
        }
        Ok(root)
    }

    /// Furnishes a new mount namespace, and makes it a host's. `files` are those of `/etc`.
    pub(super) fn enter_as_host(
        &mut self,
        host: usize,
        files: &[(&str, String)],
        write_sys: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<()> {
        let enter = || -> io::Result<()> {
            for folder in ["tmp", "var/tmp"] {
                let (real, own) = (Path::new("/old").join(folder), Path::new("/root").join(folder));
                if own.symlink_metadata().is_ok_and(|it| it.is_dir()) && real.is_dir() {
                    tmpfs(&own)?;
                    self.mirror(&real, &own)?;
                }
            }
            ["/root/run", "/root/dev/shm", "/root/sys"].into_iter().try_for_each(tmpfs)?;
            write_sys(Path::new("/root/sys"))?;
            sys::make_read_only(Path::new("/root/sys"))?;
            for (from, folder) in &self.shared {
                fs::create_dir_all(under("/root", folder))?;
                bind(from, under("/root", folder))?;
            }
            fs::create_dir_all(format!("/hosts/{host}"))?;
            for (name, text) in files {
                let (own, place) = (format!("/hosts/{host}/{name}"), format!("/root/etc/{name}"));
                fs::write(&own, text)?;
                // A link may lead out of /etc. Where /etc is read-only, a missing file stays so.
                if !Path::new(&place).symlink_metadata().is_ok_and(|it| it.is_file()) {
                    let _ = fs::remove_file(&place);
                    if File::create_new(&place).is_err() {
                        continue;
                    }
                }
                bind(own, place)?;
            }
            chdir("/root")?;
            pivot_root(".", ".")?;
            umount2(".", MntFlags::MNT_DETACH)?;
            Ok(chdir("/")?)
        };
        enter().or_stop("make a host's file systems")
    }

    fn move_aside() -> io::Result<()> {
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)?;
        tmpfs("/dev")?;
        ["/dev/old", "/dev/proc"].into_iter().try_for_each(fs::create_dir)?;
        pivot_root("/dev", "/dev/old")?;
        chdir("/")?;
        let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        mount(Some("proc"), "/proc", Some("proc"), flags, NONE)?;
        ["/root", "/probe"].into_iter().try_for_each(tmpfs)
    }

    fn show_machine(&mut self) -> io::Result<()> {
        self.mirror_entries(Path::new("/old"), Path::new("/root"), &MADE_ANEW)?;
        MADE_ANEW.into_iter().try_for_each(|name| fs::create_dir(format!("/root/{name}")))?;
        bind("/proc", "/root/proc")?;
        for path in READ_ONLY_IN_PROC.map(|name| Path::new("/root/proc").join(name)) {
            if path.exists() {
                bind_read_only(&path, &path)?;
            }
        }
        for name in DEVICES.into_iter().filter(|name| Path::new("/old/dev").join(name).exists()) {
            File::create(format!("/root/dev/{name}"))?;
            bind(format!("/old/dev/{name}"), format!("/root/dev/{name}"))?;
        }
        for (name, fd) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
            symlink(format!("/proc/self/fd{fd}"), format!("/root/dev/{name}"))?;
        }
        // It never runs. The supervisor takes over any program of that name.
        let (real, shown) = (Path::new("/old/usr/bin"), Path::new("/root/usr/bin"));
        if real.join("ssh").symlink_metadata().is_err() && self.overlay(real, shown).is_ok() {
            fs::write(shown.join("ssh"), "#!/bin/sh\n")?;
            fs::set_permissions(shown.join("ssh"), Permissions::from_mode(0o755))?;
        }
        Ok(())
    }

    fn share(&mut self, folder: &Path) -> io::Result<PathBuf> {
        let place = PathBuf::from(format!("/shared/{}", self.shared.len()));
        tmpfs(&place)?;
        self.shared.push((place.clone(), folder.to_owned()));
        Ok(place)
    }

    /// Shows a real folder at `to`, so that nothing written there reaches it.
    fn mirror(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        if self.overlay(from, to).is_ok() {
            return Ok(());
        }
        // Linux lets a user see no folder without the mounts in it. This finds out whether it has any.
        if mount(Some(from), to, NONE, MsFlags::MS_BIND, NONE).is_ok() {
            umount2(to, MntFlags::MNT_DETACH)?;
            return bind_read_only(from, to);
        }
        self.mirror_entries(from, to, &[])
    }

    fn mirror_entries(&mut self, from: &Path, to: &Path, left_out: &[&str]) -> io::Result<()> {
        // What the user may not list or enter stays out of sight.
        let mut entries: Vec<_> = fs::read_dir(from).into_iter().flatten().flatten().collect();
        entries.retain(|entry| !left_out.iter().any(|name| entry.file_name() == *name));
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in entries {
            let (real, shown) = (entry.path(), to.join(entry.file_name()));
            let Ok(kind) = entry.file_type() else { continue };
            if kind.is_symlink() {
                symlink(fs::read_link(real)?, shown)?;
            } else if kind.is_dir() {
                fs::create_dir(&shown)?;
                let _ = self.mirror(&real, &shown);
            } else if kind.is_file() {
                File::create(&shown)?;
                let _ = bind_read_only(&real, &shown);
            }
        }
        Ok(())
    }

    fn overlay(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        self.layers += 1;
        let [upper, work] = ["upper", "work"].map(|part| format!("/layers/{}/{part}", self.layers));
        [&upper, &work].into_iter().try_for_each(fs::create_dir_all)?;
        let lower = File::options().read(true).custom_flags(libc::O_PATH).open(from)?;
        let mode = lower.metadata()?.permissions().mode();
        fs::set_permissions(&upper, Permissions::from_mode(mode | 0o700))?;
        // By descriptor, since a comma or a colon in a path would end it.
        let lower = format!("/proc/self/fd/{}", lower.as_raw_fd());
        let options = format!("lowerdir={lower},upperdir={upper},workdir={work},userxattr");
        Ok(mount(Some("overlay"), to, Some("overlay"), MsFlags::MS_NODEV, Some(&*options))?)
    }
}
