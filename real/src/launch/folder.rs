//! Passing the invitation through a file in a shared folder.

use std::io::Write;
use std::path::{Path, PathBuf};

use super::invitation::{Invitation, read_private};
use crate::Error;

fn path_in(folder: &Path) -> PathBuf {
    folder.join(format!(".wireup-job-{}", super::place::job_name()))
}

/// The file, which goes when this is dropped.
pub(super) struct Posted(PathBuf);

/// A temporary file is its owner's alone, and renaming it means that no rank reads half of it.
pub(super) fn post(folder: &Path, invitation: &Invitation) -> Result<Posted, Error> {
    let write = || {
        std::fs::create_dir_all(folder)?;
        let mut draft = tempfile::Builder::new().prefix(".wireup-").tempfile_in(folder)?;
        draft.write_all(invitation.encode().as_bytes())?;
        draft.persist(path_in(folder)).map_err(std::io::Error::from)
    };
    write().map(|_| Posted(path_in(folder))).map_err(|error| {
        Error::Environment(format!("cannot write to {}: {error}; give --rendezvous a folder that all ranks share, or host:port", folder.display()))
    })
}

/// None until rank 0 has posted it.
pub(super) fn read(folder: &Path) -> Result<Option<Invitation>, Error> {
    // Listing the folder makes NFS forget that the file was not there.
    let _ = std::fs::read_dir(folder).map(|mut entries| entries.next());
    // It may come or go at any moment, so only a file that was there throughout is at fault.
    let was_there = path_in(folder).exists();
    match read_private(&path_in(folder)) {
        Err(_) if !was_there || !path_in(folder).exists() => Ok(None),
        text => Ok(Invitation::decode(&text?)),
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
