//! Calls on real files whose answers tell of the real machine, and locks.

use nix::errno::Errno;
use nix::sys::stat::fstat;
use syscalls::Sysno;

use super::call::{Call, Reply};
use super::clock::Unit;
use crate::linux::error::{Restart, Result, Stop};
use crate::linux::host::{EPOCH, MEMORY};
use crate::linux::process::{Effort, On};

/// How soon a lock that another process holds is tried again, at first.
const RETRY: u64 = 100;

/// A folder's size tells what else is in it, which may be the trace of this very run.
fn size(mode: u32, size: u64) -> u64 {
    if mode & libc::S_IFMT == libc::S_IFDIR { 4096 } else { size }
}

pub(super) fn stat(call: &mut Call, number: Sysno) -> Result<Reply> {
    let [fd, second, third, flags, ..] = call.args;
    let place = if number == Sysno::newfstatat { third } else { second };
    let is_of_a_descriptor = number == Sysno::fstat
        || (number == Sysno::newfstatat
            && flags as i32 & libc::AT_EMPTY_PATH != 0
            && fd as i32 >= 0
            && call.memory.read_optional::<u8>(second)?.unwrap_or(0) == 0);
    // This is the commonest call of a program that starts, and so takes one stop and not two.
    let mut stat: libc::stat = if is_of_a_descriptor {
        fstat(call.borrow(fd)?)?
    } else {
        call.run().and_then(|_| call.memory.read(place))?
    };
    let (file, now) = ((stat.st_dev, stat.st_ino), call.now());
    // That of /proc counts the real machine's processes.
    stat.st_nlink = if file.0 == call.system.hosts.procfs { 1 } else { stat.st_nlink };
    let identities = &mut call.system.identities;
    (stat.st_dev, stat.st_ino) = identities.of(file.0, file.1);
    let time = identities.modified(file, stat.st_mode, (stat.st_mtime, stat.st_mtime_nsec), now);
    (stat.st_mtime, stat.st_mtime_nsec) = time;
    (stat.st_atime, stat.st_atime_nsec) = time;
    (stat.st_ctime, stat.st_ctime_nsec) = time;
    stat.st_size = size(stat.st_mode, stat.st_size as u64) as i64;
    stat.st_blocks = (stat.st_size as u64).div_ceil(4096) as i64 * 8;
    call.memory.write(place, stat).map(|()| Reply::Return(0))
}

pub(super) fn statx(call: &mut Call) -> Result<Reply> {
    let reply = call.run()?;
    let (now, procfs) = (call.now(), call.system.hosts.procfs);
    let identities = &mut call.system.identities;
    call.memory.edit(call.args[4], |stat: &mut libc::statx| {
        let file = (libc::makedev(stat.stx_dev_major, stat.stx_dev_minor), stat.stx_ino);
        stat.stx_nlink = if file.0 == procfs { 1 } else { stat.stx_nlink };
        let (device, inode) = identities.of(file.0, file.1);
        (stat.stx_dev_major, stat.stx_dev_minor) = (libc::major(device), libc::minor(device));
        (stat.stx_ino, stat.stx_mnt_id) = (inode, device);
        let time = &mut stat.stx_mtime;
        let (seconds, part) = identities.modified(
            file,
            stat.stx_mode.into(),
            (time.tv_sec, time.tv_nsec.into()),
            now,
        );
        (time.tv_sec, time.tv_nsec) = (seconds, part as u32);
        (stat.stx_atime, stat.stx_ctime, stat.stx_btime) = (*time, *time, *time);
        stat.stx_size = size(stat.stx_mode.into(), stat.stx_size);
        stat.stx_blocks = stat.stx_size.div_ceil(4096) * 8;
    })?;
    Ok(reply)
}

/// "Now" is the virtual time.
pub(super) fn set_times(call: &mut Call) -> Result<Reply> {
    let mut args = call.args;
    let given = call.memory.read_optional::<[[i64; 2]; 2]>(args[2])?;
    let now = Unit::Nanoseconds.pair(EPOCH + call.now());
    let times =
        given.unwrap_or([now; 2]).map(|time| if time[1] == libc::UTIME_NOW { now } else { time });
    args[2] = call.scratch();
    call.memory.write(args[2], times)?;
    call.run_with(args).map(Reply::Return)
}

/// Every file system looks empty, and as large as a host's memory.
pub(super) fn statfs(call: &mut Call) -> Result<Reply> {
    let reply = call.run()?;
    call.memory.edit(call.args[1], |stat: &mut libc::statfs| {
        let blocks = MEMORY / stat.f_bsize.max(1) as u64;
        (stat.f_blocks, stat.f_bfree, stat.f_bavail) = (blocks, blocks, blocks);
        (stat.f_files, stat.f_ffree) = (blocks, blocks);
        stat.f_fsid = <libc::statfs as crate::linux::sys::Plain>::zeroed().f_fsid;
    })?;
    Ok(reply)
}

/// An entry begins with its inode, and has its length at byte 16.
pub(super) fn list(call: &mut Call) -> Result<Reply> {
    let [fd, address, ..] = call.args;
    let len = call.run_with(call.args)?;
    let mut entries = call.memory.read_many::<u8>(address, len.max(0) as usize)?;
    let device = fstat(call.borrow(fd)?)?.st_dev;
    let mut rest = &mut entries[..];
    while let Some(&[.., low, high]) = rest.first_chunk::<18>() {
        let inode = rest.first_chunk_mut().expect("an entry is longer");
        *inode = call.system.identities.of(device, u64::from_le_bytes(*inode)).1.to_le_bytes();
        rest = &mut rest[usize::from(u16::from_le_bytes([low, high]))..];
    }
    call.memory.write_many(address, &entries).map(|()| Reply::Return(len))
}

/// The links of `/proc` to sockets, pipes and namespaces name their inodes, as in `pipe:[81233]`.
pub(super) fn read_link(call: &mut Call, number: Sysno) -> Result<Reply> {
    let first = usize::from(number == Sysno::readlinkat);
    let (address, room) = (call.args[first + 1], call.args[first + 2] as u32 as usize);
    let len = call.run_with(call.args)?;
    let target = call.memory.read_many::<u8>(address, len.max(0) as usize)?;
    let named =
        str::from_utf8(&target).ok().and_then(|text| text.strip_suffix(']')?.split_once(":["));
    let Some((kind, Ok(inode))) = named.map(|(kind, inode)| (kind, inode.parse())) else {
        return Ok(Reply::Return(len));
    };
    let shown = format!("{kind}:[{}]", call.system.identities.of(0, inode).1);
    let mut bytes = shown.clone().into_bytes();
    bytes.resize(bytes.len().max(target.len()).min(room), 0);
    call.memory.write_many(address, &bytes).map(|()| Reply::Return(shown.len().min(room) as i64))
}

/// Linux would let those who wait for a lock race for it, so here they try again in turn.
pub(super) fn lock(call: &mut Call, number: Sysno) -> Result<Reply> {
    let mut args = call.args;
    args[1] = match (number, args[1] as i32) {
        (Sysno::flock, how) => how | libc::LOCK_NB,
        (_, libc::F_SETLK | libc::F_SETLKW) => libc::F_SETLK,
        _ => libc::F_OFD_SETLK,
    } as u64;
    match call.run_with(args) {
        Err(Stop::Errno(Errno::EAGAIN)) if args[1] as i32 != call.args[1] as i32 => {
            let (now, began) = (call.now(), call.pending().began);
            call.wait(On::Lock, Some(now + RETRY.max((now - began) / 16)), Restart::IfAsked)
        }
        result => {
            call.effort = if result.is_ok() { Effort::Look } else { Effort::Poll };
            result.map(Reply::Return)
        }
    }
}
