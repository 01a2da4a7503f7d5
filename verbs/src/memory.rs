//! Registered memory, cut into buffers that are used again.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use rdma_sys::{
    ibv_access_flags, ibv_alloc_pd, ibv_dealloc_pd, ibv_dereg_mr, ibv_mr, ibv_pd, ibv_reg_mr,
    ibv_sge,
};

use crate::{Id, Owned};

/// A protection domain.
pub(crate) struct Domain {
    pub(crate) raw: Owned<ibv_pd>,
    pub(crate) id: Id,
}

impl Domain {
    pub(crate) fn new(id: &Id) -> io::Result<Rc<Self>> {
        // SAFETY: `id` keeps the context open, and all that is made in the domain holds it.
        let raw =
            unsafe { Owned::new(ibv_alloc_pd(id.context()?), |raw| _ = ibv_dealloc_pd(raw))? };
        Ok(Rc::new(Self { raw, id: id.clone() }))
    }
}

/// Fields drop in order, so the memory outlives its registration.
struct Region {
    registration: Owned<ibv_mr>,
    /// In cells, because the device writes to some buffers while others are in use here.
    memory: Vec<Cell<u8>>,
    _domain: Rc<Domain>,
}

/// A part of a region that no other buffer overlaps. While it is posted, only the device touches it.
pub(crate) struct Buffer {
    region: Rc<Region>,
    start: usize,
    size: u32,
}

impl Buffer {
    fn cells(&self) -> &[Cell<u8>] {
        &self.region.memory[self.start..][..self.size as usize]
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) {
        self.cells().iter().zip(bytes).for_each(|(cell, &byte)| cell.set(byte));
    }

    pub(crate) fn read(&self, len: u32) -> Vec<u8> {
        self.cells().iter().take(len as usize).map(Cell::get).collect()
    }

    /// Its first `len` bytes, as a work request names them.
    pub(crate) fn element(&self, len: u32) -> ibv_sge {
        let (addr, lkey) = (self.cells().as_ptr() as u64, self.region.registration.get().lkey);
        ibv_sge { addr, length: len.min(self.size), lkey }
    }
}

pub(crate) struct Pool {
    pub(crate) domain: Rc<Domain>,
    free: BTreeMap<u32, Vec<Buffer>>,
}

impl Pool {
    pub(crate) fn new(domain: Rc<Domain>) -> Self {
        Self { domain, free: BTreeMap::new() }
    }

    /// If none of this size is free, it registers `batch` of them at once, which is far cheaper.
    pub(crate) fn take(&mut self, size: u32, batch: u32) -> io::Result<Buffer> {
        let free = self.free.entry(size).or_default();
        if let Some(buffer) = free.pop() {
            return Ok(buffer);
        }
        let stride = size.max(1) as usize;
        let (mut memory, len) = (Vec::new(), stride * batch.max(1) as usize);
        memory.try_reserve_exact(len).map_err(|_| io::ErrorKind::OutOfMemory)?;
        memory.resize(len, Cell::new(0));
        let access = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0 as i32;
        // SAFETY: the region owns the memory, never resizes it, and frees it after deregistering.
        let registration = unsafe {
            let raw = ibv_reg_mr(self.domain.raw.as_ptr(), memory.as_mut_ptr().cast(), len, access);
            Owned::new(raw, |raw| _ = ibv_dereg_mr(raw))?
        };
        let region = Rc::new(Region { registration, memory, _domain: Rc::clone(&self.domain) });
        let buffer = |start| Buffer { region: Rc::clone(&region), start, size };
        free.extend((stride..len).step_by(stride).map(buffer));
        Ok(buffer(0))
    }

    pub(crate) fn give_back(&mut self, buffer: Buffer) {
        self.free.entry(buffer.size).or_default().push(buffer);
    }
}
