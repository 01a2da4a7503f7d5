//! The messages that some software prints when a job cannot connect, as patterns to look for.

use std::net::IpAddr;

use serde::Serialize;

use super::Stage;

/// A message in a job's log.
#[derive(Debug, PartialEq, Eq)]
pub struct LogPattern {
    /// A short name, for programs.
    pub name: &'static str,
    /// Words of its first line that no other message has. Any one of these will do.
    pub phrases: &'static [&'static str],
    /// Its facts, in that line or in those below. In a template `{}` stands for the value.
    pub facts: &'static [(Fact, &'static str)],
    /// When a job may print it.
    pub stages: &'static [Stage],
    /// What it says of the job's fate.
    pub severity: Severity,
    /// What happened and the usual reasons, in sentences.
    pub meaning: &'static str,
}

/// What a value in a message is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fact {
    /// The name of the host that printed it.
    Host,
    /// The name of the other host.
    Peer,
    /// The address that was dialled, perhaps with `:port`.
    Dialled,
    /// The port that was dialled.
    Port,
    /// The address that a connection came from.
    Source,
    /// The addresses that the other host was known by, in this line and those below.
    Known,
    /// The text of a system error.
    Error,
    /// What the message is about, such as a setting's value.
    Subject,
    /// An interface and its address, as `name:address`.
    Interface,
    /// The host in a word of the line such as `node1:4410:0`. The template plays no part.
    HostOfThread,
    /// The rank that printed it.
    Rank,
    /// How many ranks the job has.
    Ranks,
}

/// What a message says of a job's fate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Severity {
    /// The job could not connect.
    Failure,
    /// The same, though mostly because of another rank. With no other failure, it counts as one.
    Echo,
    /// The job may have gone on.
    Warning,
    /// The job ended, for a reason that this message does not give.
    Aftermath,
    /// It only tells what a rank chose.
    Notice,
    /// A rank has finished its wire-up.
    Success,
}

/// How to read a piece of software's logs.
#[derive(Clone, Copy, Debug)]
pub struct LogPatterns {
    /// Whose they are.
    pub software: &'static str,
    /// What an address that a rank chose or dialled says of the cause, and what to set, in sentences.
    pub hint: fn(IpAddr) -> Option<String>,
    /// The messages.
    pub messages: &'static [LogPattern],
    /// Words that only some versions print, each with the profiles of those versions.
    pub marks: &'static [(&'static str, &'static [&'static str])],
}

/// Why an address is no use to another host, if the address alone shows that. The words follow "is".
pub fn odd_address(ip: IpAddr) -> Option<&'static str> {
    match ip {
        _ if ip.is_loopback() => {
            Some("a loopback address, which leads only to the dialler's own host")
        }
        IpAddr::V6(ip) if ip.is_unicast_link_local() => Some(
            "a link-local address, which is all that an interface without an address of its own has",
        ),
        IpAddr::V4(ip) if ip.is_link_local() => {
            Some("a self-assigned address, as on the link to a BMC")
        }
        IpAddr::V4(ip) => match ip.octets() {
            [172, 17, 0, 1] => Some("the usual address of docker0, on every host that runs Docker"),
            [172, 18..=31, 0, 1] => {
                Some("the usual address of a bridge of Docker's, br-..., on its own host")
            }
            [192, 168, 122, 1] => {
                Some("the usual address of virbr0, on every host that runs libvirt")
            }
            _ => None,
        },
        IpAddr::V6(_) => None,
    }
}
