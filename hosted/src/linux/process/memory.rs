//! The memory of a traced thread. A bad address gives `EFAULT`, as it would from Linux.

use std::fs;

use nix::errno::Errno;
use nix::unistd::Pid;

use crate::linux::error::{Result, Stop};
use crate::linux::sys::{self, Plain};

const PAGE: u64 = 4096;
/// `IOV_MAX`.
pub(super) const MOST_BUFFERS: usize = 1024;
/// `MAX_ARG_STRLEN`.
const LONGEST_STRING: usize = 128 << 10;

#[derive(Clone, Copy)]
pub(crate) struct Memory(pub(crate) Pid);

/// A line of `/proc/PID/maps`.
pub(crate) struct Mapping {
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) is_writable: bool,
    pub(crate) is_shared: bool,
    pub(crate) offset: u64,
    /// Its device and inode.
    pub(crate) file: String,
    pub(crate) path: String,
}

impl Memory {
    pub(crate) fn read<T: Plain>(self, address: u64) -> Result<T> {
        let mut value = [T::zeroed()];
        sys::read_memory(self.0, &[(address, size_of::<T>())], &mut value).map_err(fault)?;
        Ok(value[0])
    }

    /// None for a null pointer.
    pub(crate) fn read_optional<T: Plain>(self, address: u64) -> Result<Option<T>> {
        (address != 0).then(|| self.read(address)).transpose()
    }

    pub(crate) fn read_many<T: Plain>(self, address: u64, count: usize) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); count];
        sys::read_memory(self.0, &[(address, size_of::<T>() * count)], &mut values)
            .map_err(fault)?;
        Ok(values)
    }

    pub(crate) fn write<T: Plain>(self, address: u64, value: T) -> Result<()> {
        self.write_many(address, &[value])
    }

    /// It does nothing for a null pointer.
    pub(crate) fn write_optional<T: Plain>(self, address: u64, value: T) -> Result<()> {
        if address == 0 { Ok(()) } else { self.write(address, value) }
    }

    pub(crate) fn write_many<T: Plain>(self, address: u64, values: &[T]) -> Result<()> {
        sys::write_memory(self.0, &[(address, size_of_val(values))], values).map_err(fault)
    }

    /// Changes a value in place.
    pub(crate) fn edit<T: Plain>(self, address: u64, edit: impl FnOnce(&mut T)) -> Result<()> {
        let mut value = self.read(address)?;
        edit(&mut value);
        self.write(address, value)
    }

    /// Up to `most` bytes, and fewer if the next page is not mapped.
    pub(crate) fn read_up_to(self, address: u64, most: usize) -> Result<Vec<u8>> {
        let in_page = (PAGE - address % PAGE) as usize;
        self.read_many(address, most).or_else(|_| self.read_many(address, most.min(in_page)))
    }

    pub(crate) fn string(self, address: u64) -> Result<String> {
        let mut bytes = Vec::new();
        while bytes.len() < LONGEST_STRING {
            let piece = self.read_up_to(address + bytes.len() as u64, 256)?;
            let end = piece.iter().position(|&byte| byte == 0);
            bytes.extend(&piece[..end.unwrap_or(piece.len())]);
            if end.is_some() {
                break;
            }
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// A list such as `argv`.
    pub(crate) fn strings(self, address: u64) -> Result<Vec<String>> {
        let mut strings = Vec::new();
        while let Some(pointer @ 1..) =
            self.read_optional::<u64>(address + 8 * strings.len() as u64)?
        {
            strings.push(self.string(pointer)?);
        }
        Ok(strings)
    }

    pub(crate) fn mappings(self) -> Vec<Mapping> {
        let text = fs::read(format!("/proc/{}/maps", self.0)).unwrap_or_default();
        String::from_utf8_lossy(&text).lines().filter_map(Mapping::parse).collect()
    }
}

impl Mapping {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.splitn(6, ' ');
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = fields.next()?.split_once('-')?;
        let access = fields.next()?;
        Some(Self {
            start: hex(start)?,
            end: hex(end)?,
            is_writable: access.contains('w'),
            is_shared: access.ends_with('s'),
            offset: hex(fields.next()?)?,
            file: [fields.next()?, fields.next()?].join(" "),
            path: fields.next().unwrap_or_default().trim_start().to_owned(),
        })
    }

    pub(crate) fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }
}

fn fault(errno: Errno) -> Stop {
    match errno {
        Errno::ESRCH => Stop::Gone,
        Errno::EFAULT | Errno::EINVAL => Errno::EFAULT.into(),
        other => Stop::Fatal(format!("cannot reach a program's memory: {other}")),
    }
}

/// Pieces of a thread's memory that count as one buffer.
pub(crate) struct Buffers {
    memory: Memory,
    pieces: Vec<(u64, usize)>,
}

impl Buffers {
    pub(crate) fn new(memory: Memory, pieces: Vec<(u64, usize)>) -> Self {
        Self { memory, pieces }
    }

    /// From an array of `iovec`.
    pub(crate) fn listed(memory: Memory, address: u64, count: u64) -> Result<Self> {
        if count > MOST_BUFFERS as u64 {
            return Err(Errno::EINVAL.into());
        }
        let listed: Vec<[u64; 2]> = memory.read_many(address, count as usize)?;
        Ok(Self::new(memory, listed.into_iter().map(|[at, len]| (at, len as usize)).collect()))
    }

    /// Linux moves no more than 2 GiB in one call.
    pub(crate) fn len(&self) -> usize {
        self.pieces.iter().fold(0, |sum: usize, piece| sum.saturating_add(piece.1)).min(0x7fff_f000)
    }

    pub(crate) fn gather(&self, skip: usize, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        sys::read_memory(self.memory.0, &self.part(skip, len), &mut bytes).map_err(fault)?;
        Ok(bytes)
    }

    pub(crate) fn scatter(&self, skip: usize, bytes: &[u8]) -> Result<()> {
        sys::write_memory(self.memory.0, &self.part(skip, bytes.len()), bytes).map_err(fault)
    }

    fn part(&self, mut skip: usize, mut len: usize) -> Vec<(u64, usize)> {
        let cut = self.pieces.iter().map(|&(address, size)| {
            let skipped = skip.min(size);
            let taken = len.min(size - skipped);
            skip -= skipped;
            len -= taken;
            (address.wrapping_add(skipped as u64), taken)
        });
        cut.filter(|&(_, len)| len > 0).collect()
    }
}
