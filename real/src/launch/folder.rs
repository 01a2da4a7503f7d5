//! Passing the invitation through a file in a shared folder.

use std::io::Write;
use std::path::{Path, PathBuf};

use super::invitation::{Invitation, read_private};
use super::place::Launcher;
use crate::Error;

/// A folder, and the name that this job's invitation has in it.
pub(super) struct Folder<'a> {
    pub(super) path: &'a Path,
    file: PathBuf,
}

/// The file, which goes when this is dropped.
pub(super) struct Posted(PathBuf);

impl<'a> Folder<'a> {
    pub(super) fn new(path: &'a Path, launcher: Launcher) -> Self {
        Self { path, file: path.join(format!(".wireup-job-{}", launcher.job_name())) }
    }

    /// A temporary file is its owner's alone, and renaming it means that no rank reads half of it.
    pub(super) fn post(&self, invitation: &Invitation) -> Result<Posted, Error> {
        let write = || {
            std::fs::create_dir_all(self.path)?;
            let mut draft = tempfile::Builder::new().prefix(".wireup-").tempfile_in(self.path)?;
            draft.write_all(invitation.encode().as_bytes())?;
            draft.persist(&self.file).map_err(std::io::Error::from)
        };
        write().map(|_| Posted(self.file.clone())).map_err(|error| {
            Error::Environment(format!("cannot write to {}: {error}; give --rendezvous a folder that all ranks share, or host:port", self.path.display()))
        })
    }

    /// None until rank 0 has posted it.
    pub(super) fn read(&self) -> Result<Option<Invitation>, Error> {
        // Listing the folder makes NFS forget that the file was not there.
        let _ = std::fs::read_dir(self.path).map(|mut entries| entries.next());
        // It may come or go at any moment, so only a file that was there throughout is at fault.
        let was_there = self.file.exists();
        match read_private(&self.file) {
            Err(_) if !was_there || !self.file.exists() => Ok(None),
            text => Ok(Invitation::decode(&text?)),
        }
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.0);
    }
}
