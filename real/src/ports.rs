//! The ports that a job may listen on.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::{fmt, io};

use wireup_protocol::Port;

use crate::Error;

/// The ports that a job may listen on. It is parsed from text such as `7000-7099`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ports {
    /// Where this is 0, the system is left to pick.
    first: u16,
    last: u16,
}

impl Ports {
    /// No limit.
    pub const ANY: Self = Self { first: 0, last: u16::MAX };

    pub(crate) fn contains(self, port: u16) -> bool {
        (self.first..=self.last).contains(&port)
    }

    /// Opens a socket on the first port that both this and `wanted` allow, and that is free.
    pub(crate) fn open<S>(
        self,
        wanted: Port,
        open: impl FnMut(u16) -> io::Result<S>,
    ) -> io::Result<S> {
        let is_taken = |error: &io::Error| {
            matches!(error.kind(), io::ErrorKind::AddrInUse | io::ErrorKind::PermissionDenied)
        };
        let mut tries = self.candidates(wanted).filter(|&port| self.contains(port)).map(open);
        tries
            .find(|opened| !opened.as_ref().is_err_and(is_taken))
            .unwrap_or(Err(io::ErrorKind::AddrInUse.into()))
    }

    fn candidates(self, wanted: Port) -> RangeInclusive<u16> {
        match wanted {
            Port::Exactly(port) if port != 0 => port..=port,
            Port::FirstFreeFrom(first) if self.contains(first) => first..=self.last,
            _ if self == Self::ANY => 0..=0,
            _ => self.first..=self.last,
        }
    }

    /// Words an error of [`Ports::open`].
    pub(crate) fn cannot(self, what: &str) -> impl FnOnce(io::Error) -> Error {
        move |error| match error.kind() {
            io::ErrorKind::AddrInUse if self != Self::ANY => Error::Environment(format!(
                "cannot {what}: none of the ports {self} is free; allow one for each rank of a host, and one more"
            )),
            _ => crate::error::cannot(what)(error),
        }
    }
}

impl FromStr for Ports {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let port = |text: &str| text.trim().parse::<u16>().ok().filter(|&port| port > 0);
        // Firewalls write a range with either.
        let ends =
            text.split_once(['-', ':']).and_then(|(first, last)| port(first).zip(port(last)));
        match ends {
            Some((first, last)) if first <= last => Ok(Self { first, last }),
            _ => Err(Error::BadInput(
                "give the first and the last port, from 1 to 65535, as in 7000-7099".to_owned(),
            )),
        }
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_wish_of_a_node_leaves_the_range() {
        let ports: Ports = "7000-7002".parse().unwrap();
        let but_7000 =
            |port| if port == 7000 { Err(io::ErrorKind::AddrInUse.into()) } else { Ok(port) };
        for (wanted, given) in [
            (Port::Any, Some(7001)),
            (Port::FirstFreeFrom(1024), Some(7001)),
            (Port::FirstFreeFrom(7002), Some(7002)),
            (Port::FirstFreeFrom(9000), Some(7001)),
            (Port::Exactly(7002), Some(7002)),
            (Port::Exactly(7003), None),
        ] {
            assert_eq!(ports.open(wanted, but_7000).ok(), given, "{wanted:?}");
        }
        assert_eq!(Ports::ANY.open(Port::Any, but_7000).ok(), Some(0));
        assert_eq!(Ports::ANY.open(Port::FirstFreeFrom(7000), but_7000).ok(), Some(7001));
    }

    #[test]
    fn a_range_has_two_ends_in_order() {
        assert_eq!(" 7000 : 7099".parse(), Ok(Ports { first: 7000, last: 7099 }));
        for text in ["", "7000", "7099-7000", "0-10", "1-65536", "1-2-3"] {
            assert!(text.parse::<Ports>().is_err(), "{text}");
        }
    }
}
