//! Passing the invitation through PMI-1, as `srun --mpi=pmi2` and Hydra speak it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::fd::RawFd;
use std::time::Duration;

use filedescriptor::FileDescriptor;
use wireup_protocol::text::duration;

use super::invitation::Invitation;
use crate::Error;
use crate::error::cannot;

/// Both launchers claim to take 1,024 bytes, and lose longer values than this without a word.
const LONGEST_VALUE: usize = 900;
/// For Hydra's proxy, which runs on this host, to say who this process is.
const ANSWER_WITHIN: Duration = Duration::from_secs(30);

/// How the launcher is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Channel {
    /// The socket in `PMI_FD`, which serves one program only.
    Descriptor,
    /// The address in `PMI_PORT`, as `mpiexec.hydra -pmi-port` gives it. It takes any number of visits.
    Port,
}

/// The rank and the job's size, from the launcher at `PMI_PORT`.
pub(super) fn ask_place() -> Result<[String; 2], Error> {
    let visit = || {
        let (mut client, place) = Client::dial()?;
        client.init()?;
        // Hydra takes a process that leaves without this for dead.
        client.ask("finalize").map(|_| place)
    };
    visit().map_err(cannot("ask the launcher at PMI_PORT for this process's rank"))
}

/// Rank 0 gives its invitation, and every rank gets it. None if PMI is closed, as it is for all
/// ranks once an earlier program of theirs has used it.
pub(super) async fn exchange(
    channel: Channel,
    own: Option<Invitation>,
    patience: Duration,
) -> Result<Option<Invitation>, Error> {
    let (result, arrived) = tokio::sync::oneshot::channel();
    // The descriptor blocks, and changing that would change it for the launcher too.
    let spawned = std::thread::Builder::new().spawn(move || {
        result.send(match channel {
            Channel::Descriptor => through_descriptor(own),
            Channel::Port => through_port(own).map(Some),
        })
    });
    spawned.map_err(cannot("start a thread to talk to the launcher"))?;
    match tokio::time::timeout(patience, arrived).await {
        Ok(Ok(exchanged)) => exchanged.map_err(|error| {
            Error::Environment(format!(
                "cannot talk to the launcher over PMI: {error}; --rendezvous does without it"
            ))
        }),
        _ => Err(Error::Environment(format!(
            "not every rank reached the launcher's barrier within {}. PMI does not say which; with --rendezvous the missing ranks are named",
            duration(patience)
        ))),
    }
}

fn through_descriptor(own: Option<Invitation>) -> io::Result<Option<Invitation>> {
    let number = std::env::var("PMI_FD").ok().and_then(|text| text.parse::<RawFd>().ok());
    let descriptor = number.and_then(|number| FileDescriptor::dup(&number).ok());
    // If a wrapper has closed it, the number may by now be a file of this process.
    let Some(socket) = descriptor.filter(|it| socket2::SockRef::from(it).peer_addr().is_ok())
    else {
        return Ok(None);
    };
    let mut client = Client(BufReader::new(socket));
    match client.init() {
        Err(error) if is_closed(&error) => Ok(None),
        space => client.exchange(&space?, "wireup", own).map(Some),
    }
}

fn is_closed(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

fn through_port(own: Option<Invitation>) -> io::Result<Invitation> {
    let (mut client, _) = Client::dial()?;
    let space = client.init()?;
    // Earlier runs in the same launched script have left their keys.
    let mut run = 0;
    while client.ask(&format!("get kvsname={space} key=wireup{run}-0")).is_ok() {
        run += 1;
    }
    client.ask("barrier_in")?;
    client.exchange(&space, &format!("wireup{run}"), own)
}

struct Client<S>(BufReader<S>);

impl Client<TcpStream> {
    /// It also gives the rank and the size.
    fn dial() -> io::Result<(Self, [String; 2])> {
        let [address, id] =
            ["PMI_PORT", "PMI_ID"].map(|name| std::env::var(name).unwrap_or_default());
        let mut client = Self(BufReader::new(TcpStream::connect(address)?));
        client.0.get_ref().set_read_timeout(Some(ANSWER_WITHIN))?;
        client.ask(&format!("initack pmiid={id}"))?;
        let mut settings = String::new();
        for _ in ["size", "rank", "debug"] {
            settings += &client.reply("initack")?;
        }
        client.0.get_ref().set_read_timeout(None)?;
        Ok((client, [field(&settings, "rank")?, field(&settings, "size")?]))
    }
}

impl<S: Read + Write> Client<S> {
    /// Gives the name of the job's store.
    fn init(&mut self) -> io::Result<String> {
        self.ask("init pmi_version=1 pmi_subversion=1")?;
        field(&self.ask("get_my_kvsname")?, "kvsname")
    }

    fn exchange(
        &mut self,
        space: &str,
        key: &str,
        own: Option<Invitation>,
    ) -> io::Result<Invitation> {
        // A full stop marks the last piece.
        let text = own.map(|own| format!("{}.", own.encode())).unwrap_or_default();
        for (index, piece) in text.as_bytes().chunks(LONGEST_VALUE).enumerate() {
            self.ask(&format!(
                "put kvsname={space} key={key}-{index} value={}",
                String::from_utf8_lossy(piece)
            ))?;
        }
        self.ask("barrier_in")?;
        let mut text = String::new();
        for index in 0.. {
            text += &field(&self.ask(&format!("get kvsname={space} key={key}-{index}"))?, "value")?;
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
        self.reply(command.split(' ').next().unwrap_or_default())
    }

    fn reply(&mut self, name: &str) -> io::Result<String> {
        let mut reply = String::new();
        if self.0.by_ref().take(1 << 16).read_line(&mut reply)? == 0 {
            let problem = format!("it closed the connection at `{name}`");
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, problem));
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
        Client(BufReader::new(near)).exchange("kvs_1", "wireup", own)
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
