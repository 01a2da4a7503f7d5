//! The real file that stands for each simulated one: a socket, a timer or a `signalfd`.
//!
//! The program holds one end of a Unix stream, and the supervisor the other. No data passes. A
//! byte makes the program's end readable, and a full buffer makes it unwritable. So Linux's own
//! `epoll`, `dup`, `fork` and `close` stay right, and the last `close` shows as a hang-up.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::rc::Rc;

use nix::sys::socket::{self, MsgFlags, Shutdown, UnixAddr, sockopt};
use nix::sys::stat::fstat;
use nix::unistd::Pid;
use wireup_sim::hosting::{Readiness, SocketId};

use super::{Poller, Token};
use crate::linux::error::{OrStop, Result};
use crate::linux::host::Netlink;

/// In the supervisor's own root, which no program sees.
const DOOR: &str = "/door";
/// More than a quarter of the smallest send buffer, past which a Unix socket is unwritable.
const FILLER: [u8; 2048] = [0; 2048];

/// Counted in the order in which they were made.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(pub(super) u64);

pub(crate) enum Object {
    Socket(Socket),
    Netlink(Netlink),
    Timer,
    Signals { pid: Pid, mask: u64 },
}

#[derive(Clone)]
pub(crate) struct Socket {
    pub(crate) id: SocketId,
    pub(crate) ipv6: bool,
    pub(crate) is_udp: bool,
    /// Those that have been set, by level and name.
    pub(crate) options: BTreeMap<[i32; 2], Vec<u8>>,
}

struct Placeholder {
    object: Object,
    end: OwnedFd,
    /// Of the program's end.
    inode: u64,
    shown: Readiness,
}

pub(crate) struct Placeholders {
    door: UnixListener,
    poller: Rc<Poller>,
    all: BTreeMap<Key, Placeholder>,
    made: u64,
    by_inode: BTreeMap<u64, Key>,
    by_socket: BTreeMap<SocketId, Key>,
    /// The inodes of those with an error or a hang-up, which a Unix socket cannot show and live.
    troubled: BTreeSet<u64>,
    signal_files: BTreeSet<Key>,
}

impl Placeholders {
    pub(crate) fn new(poller: Rc<Poller>) -> Result<Self> {
        Ok(Self {
            door: UnixListener::bind(DOOR).or_stop("make a Unix socket")?,
            poller,
            all: BTreeMap::new(),
            made: 0,
            by_inode: BTreeMap::new(),
            by_socket: BTreeMap::new(),
            troubled: BTreeSet::new(),
            signal_files: BTreeSet::new(),
        })
    }

    /// `theirs` is a new Unix stream socket of a program's.
    pub(crate) fn add(&mut self, theirs: BorrowedFd, object: Object) -> Result<Key> {
        let doing = "make a simulated file";
        let door = UnixAddr::new(DOOR).or_stop(doing)?;
        socket::setsockopt(&theirs, sockopt::SndBuf, &0).or_stop(doing)?;
        socket::connect(theirs.as_raw_fd(), &door).or_stop(doing)?;
        let end = OwnedFd::from(self.door.accept().or_stop(doing)?.0);
        let inode = fstat(theirs).or_stop(doing)?.st_ino;
        let key = Key(self.made);
        self.made += 1;
        self.poller.add(end.as_fd(), 0, Token::Closed(key))?;
        match &object {
            Object::Socket(socket) => _ = self.by_socket.insert(socket.id, key),
            Object::Signals { .. } => _ = self.signal_files.insert(key),
            Object::Netlink(_) | Object::Timer => {}
        }
        self.by_inode.insert(inode, key);
        let shown = Readiness { write: true, ..Readiness::default() };
        self.all.insert(key, Placeholder { object, end, inode, shown });
        Ok(key)
    }

    pub(crate) fn remove(&mut self, key: Key) -> Object {
        let Placeholder { object, end, inode, .. } =
            self.all.remove(&key).expect("it is closed once");
        self.poller.remove(end.as_fd());
        self.by_inode.remove(&inode);
        self.troubled.remove(&inode);
        self.signal_files.remove(&key);
        if let Object::Socket(socket) = &object {
            self.by_socket.remove(&socket.id);
        }
        object
    }

    pub(crate) fn of_inode(&self, inode: u64) -> Option<Key> {
        self.by_inode.get(&inode).copied()
    }

    pub(crate) fn of_socket(&self, id: SocketId) -> Option<Key> {
        self.by_socket.get(&id).copied()
    }

    pub(crate) fn signal_files(&self) -> Vec<Key> {
        self.signal_files.iter().copied().collect()
    }

    pub(crate) fn has_troubled(&self) -> bool {
        !self.troubled.is_empty()
    }

    /// Mends what Linux has said of a socket with this inode, for one who asked for `wanted`.
    pub(crate) fn true_events(&self, inode: u64, wanted: i16, events: i16) -> i16 {
        let Some(key) = self.of_inode(inode).filter(|_| self.troubled.contains(&inode)) else {
            return events;
        };
        let Readiness { read, error, hang_up, .. } = self.all[&key].shown;
        let flag = |is_set: bool, flag: i16| if is_set { flag } else { 0 };
        let readable = libc::POLLIN | libc::POLLRDNORM;
        events & !flag(!read, readable)
            | flag(error, libc::POLLERR)
            | flag(hang_up, libc::POLLHUP)
            | flag(hang_up && read, libc::POLLRDHUP & wanted)
    }

    /// Makes the program's end as ready as this. Only a call of the program's own makes it less
    /// ready, and that gives the end as `theirs`. `has_more` wakes those who wait for an edge.
    pub(crate) fn show(
        &mut self,
        key: Key,
        readiness: Readiness,
        has_more: bool,
        theirs: Option<BorrowedFd>,
    ) {
        let Placeholder { end, inode, shown, .. } = self.all.get_mut(&key).expect("it is open");
        let wakes_readers = |it: &Readiness| it.read || it.error;
        let mut now = readiness;
        match (wakes_readers(shown), wakes_readers(&readiness), theirs) {
            (was, true, _) if !was || has_more => put(end.as_fd(), &[0]),
            (true, false, Some(theirs)) => empty(theirs),
            (true, false, None) => now.read = true,
            _ => {}
        }
        match (shown.write, readiness.write, theirs) {
            (false, true, _) => empty(end.as_fd()),
            (true, false, Some(theirs)) => put(theirs, &FILLER),
            (true, false, None) => now.write = true,
            _ => {}
        }
        // Once the end is shut no byte gets through, but shutting it again makes an edge too.
        let is_worse = (readiness.hang_up && !shown.hang_up) || (readiness.error && !shown.error);
        now.peer_has_finished |= shown.peer_has_finished;
        if now.peer_has_finished && (is_worse || !shown.peer_has_finished) {
            let _ = socket::shutdown(end.as_raw_fd(), Shutdown::Write);
        } else if is_worse && wakes_readers(&readiness) {
            put(end.as_fd(), &[0]);
        }
        if readiness.error || readiness.hang_up {
            self.troubled.insert(*inode);
        } else {
            self.troubled.remove(inode);
        }
        *shown = now;
    }
}

/// If there is no room, or the other end is closed, nobody is left to wake.
fn put(end: BorrowedFd, bytes: &[u8]) {
    let _ = socket::send(end.as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL);
}

fn empty(end: BorrowedFd) {
    let _ = socket::recv(end.as_raw_fd(), &mut [0; 2 * FILLER.len()], MsgFlags::MSG_DONTWAIT);
}

impl Index<Key> for Placeholders {
    type Output = Object;

    fn index(&self, key: Key) -> &Object {
        &self.all[&key].object
    }
}

impl IndexMut<Key> for Placeholders {
    fn index_mut(&mut self, key: Key) -> &mut Object {
        &mut self.all.get_mut(&key).expect("it is open").object
    }
}
