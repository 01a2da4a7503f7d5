//! All of wireup's `unsafe`: owning wrappers for librdmacm and libibverbs. It serves `wireup-real`
//! alone, and is no interface for other programs.
//!
//! Each wrapper holds what it was made from, so teardown is in the right order whatever is dropped
//! first. None can be sent to another thread.

#![cfg(feature = "rdma-core")]

mod channel;
mod events;
mod id;
mod memory;
mod queue_pair;

use std::io;
use std::os::fd::{BorrowedFd, RawFd};
use std::ptr::NonNull;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub use channel::Channel;
pub use events::{Event, EventKind, Events};
pub use id::{Device, Fabric, Id, IdKey, Retries, Service};
pub use queue_pair::{AddressHandle, Completion, QueuePair};

/// Holds a C object and destroys it on drop.
struct Owned<T> {
    raw: NonNull<T>,
    destroy: fn(*mut T),
}

impl<T> Owned<T> {
    /// A null pointer stands for the error in `errno`.
    fn new(raw: *mut T, destroy: fn(*mut T)) -> io::Result<Self> {
        NonNull::new(raw).map(|raw| Self { raw, destroy }).ok_or_else(io::Error::last_os_error)
    }

    fn as_ptr(&self) -> *mut T {
        self.raw.as_ptr()
    }

    /// The libraries change an object only inside calls, so the reference must not be held over one.
    fn get(&self) -> &T {
        // SAFETY: the object lives until `self` is dropped.
        unsafe { self.raw.as_ref() }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        (self.destroy)(self.as_ptr());
    }
}

/// librdmacm returns -1 and sets `errno`, and libibverbs returns the error's number.
fn check(status: i32) -> io::Result<()> {
    match status {
        0 => Ok(()),
        -1 => Err(io::Error::last_os_error()),
        number => Err(io::Error::from_raw_os_error(number.abs())),
    }
}

/// Makes a descriptor non-blocking and adds it to the event loop.
///
/// # Safety
///
/// It must stay open until the result is dropped.
unsafe fn watch(descriptor: RawFd) -> io::Result<AsyncFd<RawFd>> {
    // SAFETY: the caller keeps it open.
    unsafe {
        rustix::io::ioctl_fionbio(BorrowedFd::borrow_raw(descriptor), true)?;
        Ok(AsyncFd::register_with_interest(descriptor, Interest::READABLE)?)
    }
}

/// The C structures that are valid when all their bytes are zero.
trait Blank: Sized {
    fn blank() -> Self {
        // SAFETY: the types below hold only integers and raw pointers.
        unsafe { std::mem::zeroed() }
    }
}

impl Blank for rdma_sys::ibv_ah_attr {}
impl Blank for rdma_sys::ibv_device_attr {}
impl Blank for rdma_sys::ibv_gid {}
impl Blank for rdma_sys::ibv_gid_entry {}
impl Blank for rdma_sys::ibv_port_attr {}
impl Blank for rdma_sys::ibv_qp_attr {}
impl Blank for rdma_sys::ibv_qp_init_attr {}
impl Blank for rdma_sys::ibv_send_wr {}
impl Blank for rdma_sys::ibv_wc {}
impl Blank for rdma_sys::rdma_conn_param {}
