//! Where the coordinator listens, and the key that it admits ranks by.

use std::fs::File;
use std::io::Read;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use wireup_protocol::JobKey;
use wireup_protocol::host::{Host, is_link_local};

use crate::{Error, Ports};

/// Open MPI's launcher puts a random key for each job into the second of these.
const KEY_VARIABLES: [&str; 2] = ["WIREUP_JOB_KEY", "OMPI_MCA_orte_precondition_transports"];
const SHORTEST_KEY: usize = 32;
const HOW_TO_MAKE_ONE: &str = "`openssl rand -hex 32` makes one";

/// It has no `Debug`, so that it cannot end up in a log.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Invitation {
    pub(super) secret: [u8; 32],
    pub(super) addresses: Vec<SocketAddr>,
}

impl Invitation {
    /// The filters do not apply, since they mostly leave out the very network that launchers use.
    pub(super) fn to(host: &Host, port: u16) -> Self {
        let nets = host
            .interfaces
            .iter()
            .filter(|interface| interface.up)
            .flat_map(|interface| interface.nets());
        let addresses = nets
            .map(|net| net.addr())
            .filter(|&ip| !is_link_local(ip))
            .map(|ip| SocketAddr::new(ip, port))
            .collect();
        Self { secret: super::random(), addresses }
    }

    pub(super) fn at(address: &str, key_file: Option<&Path>, ports: Ports) -> Result<Self, Error> {
        let addresses = address.to_socket_addrs().map_err(|error| {
            Error::BadInput(format!("cannot use the rendezvous address `{address}`: {error}"))
        })?;
        let addresses: Vec<_> = addresses.collect();
        if addresses.iter().any(|address| !ports.contains(address.port())) {
            return Err(Error::BadInput(format!(
                "the rendezvous address `{address}` is not within the ports {ports}"
            )));
        }
        let key = match key_file {
            Some(path) => read_private(path)?,
            None => KEY_VARIABLES.iter().find_map(|name| std::env::var(name).ok()).ok_or_else(|| {
                Error::Environment(format!("a rendezvous address needs a key that all ranks share: set WIREUP_JOB_KEY or give --key-file; {HOW_TO_MAKE_ONE}"))
            })?,
        };
        if key.trim().len() < SHORTEST_KEY {
            return Err(Error::BadInput(format!(
                "the job key is shorter than {SHORTEST_KEY} characters; {HOW_TO_MAKE_ONE}"
            )));
        }
        Ok(Self { secret: JobKey::new(&[0; 32]).sign(key.trim().as_bytes()), addresses })
    }

    pub(super) fn encode(&self) -> String {
        hex::encode(postcard::to_stdvec(self).expect("an invitation is plain data"))
    }

    pub(super) fn decode(text: &str) -> Option<Self> {
        postcard::from_bytes(&hex::decode(text.trim()).ok()?).ok()
    }
}

/// Refuses a file that someone else could have read or written.
pub(super) fn read_private(path: &Path) -> Result<String, Error> {
    let unreadable = |error| Error::BadInput(format!("cannot read {}: {error}", path.display()));
    let file = File::open(path).map_err(unreadable)?;
    let metadata = file.metadata().map_err(unreadable)?;
    if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o077 != 0 {
        return Err(Error::BadInput(format!(
            "{} must be yours and closed to others: chmod 600 it",
            path.display()
        )));
    }
    let mut text = String::new();
    file.take(1 << 20).read_to_string(&mut text).map_err(unreadable)?;
    Ok(text)
}
