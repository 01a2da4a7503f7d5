//! Starting all ranks on this machine.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use wireup_protocol::{Node, Port, Rank};

use super::gate::Gate;
use super::invitation::Invitation;
use super::{Launch, descriptors, place, random};
use crate::error::cannot;
use crate::net::listen_on;
use crate::{Error, RealResult, record};

/// A child's rank, the job's size and the invitation. Only its owner can read a process's environment.
const VARIABLE: &str = "WIREUP_LOCAL_RANK";

/// Each is killed and reaped on drop. If this process is killed, they see their connection close.
struct Children(Vec<Option<Child>>);

impl Drop for Children {
    fn drop(&mut self) {
        self.0.iter_mut().flatten().for_each(|child| _ = child.kill());
        self.0.iter_mut().flatten().for_each(|child| _ = child.wait());
    }
}

impl Children {
    fn one_that_ended(&mut self) -> Option<(Rank, String)> {
        (0..).map(Rank).zip(&mut self.0).find_map(|(rank, slot)| {
            let status = slot.as_mut()?.try_wait().ok()??;
            *slot = None;
            Some((rank, format!("its process ended ({status})")))
        })
    }
}

pub(super) async fn coordinate<N: Node>(
    launch: &Launch<'_, N>,
    size: u32,
    arguments: &[OsString],
) -> Result<RealResult, Error> {
    place::check_size(size)?;
    let job = (launch.describe)(launch.description, size, true)?;
    descriptors::ensure(size.into(), "the job")?;
    launch
        .record
        .as_deref()
        .map_or(Ok(()), |folder| record::begin(folder, size, true, launch.description))?;
    let listener = job
        .ports
        .open(Port::Any, |port| listen_on(Some(Ipv4Addr::LOCALHOST.into()), port, size + 128))
        .map_err(job.ports.cannot("listen on 127.0.0.1"))?;
    let port = listener.local_addr().map_err(cannot("listen on 127.0.0.1"))?.port();
    let invitation = Invitation {
        secret: random(),
        addresses: vec![SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port)],
    };

    let program = std::env::current_exe().map_err(cannot("find this program's own file"))?;
    let mut children = Children(Vec::new());
    for rank in 0..size {
        let mut command = Command::new(&program);
        command.args(arguments).env(VARIABLE, format!("{rank} {size} {}", invitation.encode()));
        // In a group of its own, so that Ctrl-C reaches only this process, which can still ask what is pending.
        let child = command.stdin(Stdio::null()).stdout(Stdio::null()).process_group(0).spawn();
        children
            .0
            .push(Some(child.map_err(cannot(format!("start rank {rank} (see `ulimit -u`)")))?));
    }
    let (description, interrupted) = (launch.description.to_owned(), launch.interrupted.clone());
    let gate =
        Gate { listener, secret: invitation.secret, description, rules: job.rules(), interrupted };
    Ok(gate.coordinate(|| children.one_that_ended()).await)
}

pub(super) fn inherited() -> Option<(Rank, u32, Invitation)> {
    let text = std::env::var(VARIABLE).ok()?;
    let [rank, size, invitation] = text.split(' ').collect::<Vec<_>>()[..] else { return None };
    Some((Rank(rank.parse().ok()?), size.parse().ok()?, Invitation::decode(invitation)?))
}
