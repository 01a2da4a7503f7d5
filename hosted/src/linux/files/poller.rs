//! One `epoll` instance for all the real files that the supervisor waits on.

use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::unistd::Pid;

use super::Key;
use crate::linux::error::{OrStop, Result};
use crate::linux::sys::{self, Plain};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Token {
    /// The last descriptor for this placeholder has been closed.
    Closed(Key),
    /// A program has printed to this pipe.
    Output(usize),
    /// A file that this thread waits for is ready.
    Thread(Pid),
}

pub(crate) struct Poller(Epoll);

impl Poller {
    pub(crate) fn new() -> Result<Self> {
        Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).map(Self).or_stop("make an epoll instance")
    }

    pub(crate) fn add(&self, file: BorrowedFd, events: i16, token: Token) -> Result<()> {
        let data = match token {
            Token::Closed(Key(key)) => key << 2,
            Token::Output(pipe) => (pipe as u64) << 2 | 1,
            Token::Thread(tid) => (tid.as_raw() as u64) << 2 | 2,
        };
        match self.0.add(file, EpollEvent::new(EpollFlags::from_bits_retain(events.into()), data)) {
            // A plain file never becomes ready for what it is not ready for now.
            Err(Errno::EPERM) => Ok(()),
            other => other.or_stop("watch a file"),
        }
    }

    /// Closing is not enough while a program has the same file open.
    pub(crate) fn remove(&self, file: BorrowedFd) {
        let _ = self.0.delete(file);
    }

    /// Some of what is ready, in order.
    pub(crate) fn ready(&self) -> Result<Vec<Token>> {
        let mut events = <[libc::epoll_event; 32]>::zeroed();
        let count = sys::epoll_now(self.0.0.as_fd(), &mut events).or_stop("look at the files")?;
        let token = |event: &libc::epoll_event| match event.u64 & 3 {
            0 => Token::Closed(Key(event.u64 >> 2)),
            1 => Token::Output((event.u64 >> 2) as usize),
            _ => Token::Thread(Pid::from_raw((event.u64 >> 2) as i32)),
        };
        let mut tokens: Vec<Token> = events[..count].iter().map(token).collect();
        tokens.sort_unstable();
        tokens.dedup();
        Ok(tokens)
    }
}
