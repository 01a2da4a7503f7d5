//! Passing the invitation through PMI-1, as `srun --mpi=pmi2` and Hydra speak it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::time::Duration;

use filedescriptor::FileDescriptor;
use wireup_protocol::text::duration;

use super::invitation::Invitation;
use crate::Error;

/// Both launchers claim to take 1,024 bytes, and lose longer values than this without a word.
const LONGEST_VALUE: usize = 900;

/// Rank 0 gives its invitation, and every rank gets it.
pub(super) async fn exchange(
    own: Option<Invitation>,
    patience: Duration,
) -> Result<Invitation, Error> {
    let (result, arrived) = tokio::sync::oneshot::channel();
    // The descriptor blocks, and changing that would change it for the launcher too.
    let spawned = std::thread::Builder::new().spawn(move || {
        let number: Option<std::os::fd::RawFd> =
            std::env::var("PMI_FD").ok().and_then(|text| text.parse().ok());
        let descriptor = number
            .ok_or_else(|| io::Error::other("PMI_FD is not a number"))
            .and_then(|number| FileDescriptor::dup(&number).map_err(io::Error::other));
        result.send(
            descriptor.and_then(|descriptor| Client(BufReader::new(descriptor)).exchange(own)),
        )
    });
    spawned.map_err(|error| {
        Error::Environment(format!("cannot start a thread to talk to the launcher: {error}"))
    })?;
    match tokio::time::timeout(patience, arrived).await {
        Ok(Ok(Ok(invitation))) => Ok(invitation),
        Ok(Ok(Err(error))) => {
            Err(Error::Environment(format!("cannot talk to the launcher over PMI: {error}")))
        }
        _ => Err(Error::Environment(format!(
            "not every rank reached the launcher's barrier within {}. PMI does not say which; with --rendezvous the missing ranks are named",
            duration(patience)
        ))),
    }
}

struct Client<S>(BufReader<S>);

impl<S: Read + Write> Client<S> {
    fn exchange(&mut self, own: Option<Invitation>) -> io::Result<Invitation> {
        self.ask("init pmi_version=1 pmi_subversion=1")?;
        let space = field(&self.ask("get_my_kvsname")?, "kvsname")?;
        // A full stop marks the last piece.
        let text = own.map(|own| format!("{}.", own.encode())).unwrap_or_default();
        for (index, piece) in text.as_bytes().chunks(LONGEST_VALUE).enumerate() {
            self.ask(&format!(
                "put kvsname={space} key=wireup-{index} value={}",
                String::from_utf8_lossy(piece)
            ))?;
        }
        self.ask("barrier_in")?;
        let mut text = String::new();
        for index in 0.. {
            text +=
                &field(&self.ask(&format!("get kvsname={space} key=wireup-{index}"))?, "value")?;
            if text.ends_with('.') {
                break;
            }
        }
        self.ask("finalize")?;
        Invitation::decode(text.trim_end_matches('.'))
            .ok_or_else(|| io::Error::other("it returned a damaged value"))
    }

    /// An error never quotes the line, which may hold the key.
    fn ask(&mut self, command: &str) -> io::Result<String> {
        self.0.get_mut().write_all(format!("cmd={command}\n").as_bytes())?;
        let mut reply = String::new();
        let name = command.split(' ').next().unwrap_or_default();
        if self.0.by_ref().take(1 << 16).read_line(&mut reply)? == 0 {
            return Err(io::Error::other(format!("it closed the connection at `{name}`")));
        }
        // Some of Hydra's replies have no result code.
        match field(&reply, "rc") {
            Ok(code) if code != "0" => {
                Err(io::Error::other(format!("`{name}` failed with code {code}")))
            }
            _ => Ok(reply),
        }
    }
}

fn field(reply: &str, key: &str) -> io::Result<String> {
    let value = reply.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
    value
        .filter(|value| !value.is_empty())
        .map(str::to_owned)
        .ok_or_else(|| io::Error::other(format!("a reply has no `{key}`")))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::os::unix::net::UnixStream;

    use super::*;

    /// A launcher for one rank, which like the real ones cuts long values short and says nothing.
    fn launcher(stream: UnixStream) {
        let mut store = BTreeMap::new();
        for line in BufReader::new(&stream).lines().map(Result::unwrap) {
            let reply = match (field(&line, "key"), field(&line, "value")) {
                (Ok(key), Ok(value)) => store
                    .insert(key, value[..value.len().min(900)].to_owned())
                    .unwrap_or("rc=0".into()),
                (Ok(key), _) => {
                    store.get(&key).map_or("rc=-1".into(), |value| format!("rc=0 value={value}"))
                }
                _ => "kvsname=kvs_1".to_owned(),
            };
            writeln!(&stream, "cmd=result {reply}").unwrap();
        }
    }

    fn exchange(own: Option<Invitation>) -> io::Result<Invitation> {
        let (near, far) = UnixStream::pair().unwrap();
        std::thread::spawn(|| launcher(far));
        Client(BufReader::new(near)).exchange(own)
    }

    #[test]
    fn a_long_invitation_is_passed_in_pieces() {
        let own = Invitation {
            secret: [7; 32],
            addresses: vec!["[2001:db8::1]:9".parse().unwrap(); 100],
        };
        assert_eq!(exchange(Some(own.clone())).unwrap().encode(), own.encode());
        assert_eq!(exchange(None).err().unwrap().to_string(), "`get` failed with code -1");
    }
}
