//! Re-running a recording offline.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use wireup_protocol::job::{Order, Report, Verdict};
use wireup_protocol::observe::{Event, Observer};
use wireup_protocol::text::some_of;
use wireup_protocol::{Input, Node, QpId, Rank, Reason, StreamId};

use crate::clock::Stamp;
use crate::control::Ending;
use crate::driver::Process;
use crate::launch::MAX_RANKS;
use crate::record::{FORMAT, Header, JOB_FILE, Line, log_file, summarise};
use crate::result::{Member, RealResult, conclude, fail};
use crate::{Error, Job};
use wireup_protocol::Shared;

/// For `job.json`, and for a line of a log apart from the message in it.
const MAX_TEXT: u64 = 64 << 20;
/// A parsed value takes many times the room of its text.
const MAX_VALUES: usize = 1 << 22;
/// Enough for a million open connections, since odd handles are used again.
const HANDLES: u32 = 1 << 21;

/// The folder that `--record` wrote.
pub struct Recording {
    folder: PathBuf,
    header: Header,
}

/// How a replay compares with its recording.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Replay {
    /// The version of wireup that made the recording.
    pub recorded_by: String,
    /// How many inputs were replayed.
    pub inputs: u64,
    /// The ranks whose logs are missing, or end before the job did.
    pub cut_short: Vec<Rank>,
    /// The earliest point at which a node did something else, if there is one.
    pub divergence: Option<Divergence>,
}

/// A node's outputs differ from those in its log.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Divergence {
    /// The node.
    pub rank: Rank,
    /// The line of its log, from 1.
    pub line: usize,
    /// The input that it was given, as JSON.
    pub input: String,
    /// The first output that differs, as recorded; none if there were fewer.
    pub recorded: Option<String>,
    /// The same, as replayed.
    pub replayed: Option<String>,
    #[serde(skip)]
    at: Stamp,
}

#[derive(Deserialize)]
struct Versioned {
    format: Option<u64>,
}

fn too_long(limit: u64) -> String {
    format!("it is too long; the limit is {} MiB", limit >> 20)
}

fn damaged(path: &Path, problem: impl std::fmt::Display) -> Error {
    Error::BadInput(format!("cannot read {}: {problem}", path.display()))
}

fn check_format(format: Option<u64>, path: &Path) -> Result<(), Error> {
    match format {
        Some(format) if format != u64::from(FORMAT) => Err(damaged(
            path,
            format!("it is in format {format}, and this release reads format {FORMAT}"),
        )),
        _ => Ok(()),
    }
}

/// A node may index a table by the handles that it is given.
fn check_handle<T>(input: &Input<T>) -> Result<(), String> {
    match *input {
        Input::Accepted { stream: StreamId(handle), .. }
        | Input::CmRequest { qp: QpId(handle), .. }
            if handle >= HANDLES =>
        {
            Err(format!("the handle {handle} is not below {HANDLES}"))
        }
        _ => Ok(()),
    }
}

impl Recording {
    /// Reads a recording's `job.json`.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(JOB_FILE);
        let mut bytes = Vec::new();
        let read =
            File::open(&path).and_then(|file| file.take(MAX_TEXT + 1).read_to_end(&mut bytes));
        if read.map_err(|error| damaged(&path, error))? as u64 > MAX_TEXT {
            return Err(damaged(&path, too_long(MAX_TEXT)));
        }
        let unsound = |error| damaged(&path, error);
        let Versioned { format } = serde_json::from_slice(&bytes).map_err(unsound)?;
        check_format(format, &path)?;
        let header: Header = serde_json::from_slice(&bytes).map_err(unsound)?;
        if !(1..=MAX_RANKS).contains(&header.size) {
            return Err(damaged(&path, format!("no real run has {} ranks", header.size)));
        }
        Ok(Self { folder: folder.to_owned(), header })
    }

    /// The text that the job was made from.
    pub fn description(&self) -> &str {
        &self.header.description
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.header.size
    }

    /// Whether the job ran on loopback only.
    pub fn is_local(&self) -> bool {
        self.header.local
    }

    /// Gives each node the inputs in its log, and judges the job again. It needs no key and no network.
    pub fn replay<N: Node<Timer: DeserializeOwned>>(
        &self,
        job: &Job<N>,
    ) -> Result<(RealResult, Replay), Error> {
        self.replay_observed(job, &mut |_, _| {})
    }

    /// The same, telling `observer` of every event: all of rank 0's in order, then rank 1's, and so on.
    pub fn replay_observed<N: Node<Timer: DeserializeOwned>>(
        &self,
        job: &Job<N>,
        observer: &mut Observer<'_>,
    ) -> Result<(RealResult, Replay), Error> {
        let mut verdict = Verdict::new(&job.workload);
        let mut replay = Replay { recorded_by: self.header.wireup.clone(), ..Replay::default() };
        let (mut members, mut turns_done, mut unfinished) = (Vec::new(), Vec::new(), Vec::new());
        let mut addresses = Shared::default();
        for rank in (0..job.workload.size()).map(Rank) {
            let mut player = Player {
                job,
                observer: &mut *observer,
                rank,
                addresses: &mut addresses,
                process: None,
                member: Member::default(),
                reports: Vec::new(),
                last: (0, Value::Null),
            };
            match player.play(&log_file(&self.folder, rank), &mut replay)? {
                Played::Whole => {}
                Played::CutShort => {
                    replay.cut_short.push(rank);
                    unfinished.push((rank, Reason::Crashed, "its log ends before the job did"));
                }
                Played::Diverged => unfinished.push((
                    rank,
                    Reason::Protocol,
                    "its replay diverges, so the rest of its log is not judged",
                )),
            }
            let (done, others): (Vec<_>, _) =
                player.reports.into_iter().partition(|report| *report == Report::Done);
            let in_order = if job.workload.order() == Order::InTurn { &[][..] } else { &done };
            others
                .into_iter()
                .chain(in_order.iter().cloned())
                .for_each(|report| verdict.report(rank, report));
            members.push(player.member);
            turns_done.push(done.len());
        }
        while let Some(turn) = verdict.next_turn().filter(|turn| turns_done[turn.from.index()] > 0)
        {
            turns_done[turn.from.index()] -= 1;
            verdict.report(turn.from, Report::Done);
        }
        if !unfinished.is_empty() {
            // The ranks stand at different times, so the ends of a link need not agree.
            let accounts = members.iter_mut().filter_map(|member| member.account.as_mut());
            accounts.flat_map(|account| &mut account.links).for_each(|link| link.at_rest = false);
        }
        let is_done = verdict.is_done();
        if !is_done {
            for (rank, reason, detail) in unfinished {
                verdict.report(rank, Report::Failed { peer: None, reason, detail: detail.into() });
            }
        }
        // Whatever failure the file allows, it is not that of a log.
        let is_lacking = |rank: &&Rank| !is_done || members[rank.index()].host.is_none();
        let lacking: Vec<Rank> = replay.cut_short.iter().filter(is_lacking).copied().collect();
        let mut result = conclude(verdict, members, &job.rules());
        if !lacking.is_empty() {
            let logs =
                lacking.iter().map(|&rank| log_file(Path::new(""), rank).display().to_string());
            let unmet = format!(
                "logs are missing or cut short: {} (gather every rank's log in {})",
                some_of(logs),
                self.folder.display()
            );
            fail(&mut result.run, unmet);
        }
        Ok((result, replay))
    }
}

enum Played {
    Whole,
    CutShort,
    Diverged,
}

/// What of a step's outputs must be as recorded. Another release may word and mark things otherwise.
fn deeds(mut outputs: Vec<Value>) -> Vec<Value> {
    outputs.retain(|output| {
        ["mark", "warn", "cause", "count", "label"].iter().all(|key| output.get(key).is_none())
    });
    let fields = outputs.iter_mut().filter_map(Value::as_object_mut).flat_map(Map::values_mut);
    fields.filter_map(Value::as_object_mut).for_each(|fields| _ = fields.remove("detail"));
    outputs
}

struct Player<'a, N: Node> {
    job: &'a Job<N>,
    observer: &'a mut dyn FnMut(Duration, Event<'_>),
    rank: Rank,
    /// The table of fixed addresses, from rank 0's log.
    addresses: &'a mut Shared<Vec<SocketAddr>>,
    process: Option<Process<N>>,
    member: Member,
    reports: Vec<Report>,
    /// The latest input and its time.
    last: (Stamp, Value),
}

impl<N: Node<Timer: DeserializeOwned>> Player<'_, N> {
    /// After a divergence the rest of the log means nothing.
    fn play(&mut self, path: &Path, replay: &mut Replay) -> Result<Played, Error> {
        let mut reader = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Played::CutShort),
            file => BufReader::new(file.map_err(|error| damaged(path, error))?),
        };
        let (mut ending, mut played) = (None, Played::CutShort);
        // A message is written in hex.
        let longest =
            MAX_TEXT + 2 * *self.job.workload.messages().iter().max().unwrap_or(&0) as u64;
        for number in 1.. {
            let on_line = |problem: &dyn std::fmt::Display| {
                damaged(path, format!("line {number}: {problem}"))
            };
            let mut bytes = Vec::new();
            let read = reader.by_ref().take(longest + 1).read_until(b'\n', &mut bytes);
            if read.map_err(|error| damaged(path, error))? as u64 > longest {
                return Err(on_line(&too_long(longest)));
            } else if bytes.last() != Some(&b'\n') {
                break;
            } else if bytes.iter().filter(|byte| matches!(byte, b',' | b':' | b'[')).count()
                > MAX_VALUES
            {
                return Err(on_line(&format!("it has too many values; the limit is {MAX_VALUES}")));
            }
            let value: Value = serde_json::from_slice(&bytes).map_err(|error| on_line(&error))?;
            check_format(value["start"]["format"].as_u64(), path)?;
            let difference = match serde_json::from_value(value).map_err(|error| on_line(&error))? {
                Line::End { ending: how, .. } => {
                    (ending, played) = (Some(how), Played::Whole);
                    break;
                }
                line => self.step(line, replay).map_err(|problem| on_line(&problem))?,
            };
            if let Some((recorded, replayed)) = difference {
                let (at, input) = (self.last.0, summarise(&self.last.1).to_string());
                if replay.divergence.as_ref().is_none_or(|first| at < first.at) {
                    replay.divergence = Some(Divergence {
                        rank: self.rank,
                        line: number,
                        input,
                        recorded,
                        replayed,
                        at,
                    });
                }
                played = Played::Diverged;
                break;
            }
        }
        if let Some(mut process) = self.process.take() {
            process.pass_over_outputs(self.last.0);
            self.reports = std::mem::take(&mut process.mail.reports);
            self.member.account =
                Some(process.end(ending.unwrap_or(Ending { hung: true, settled: false })));
        }
        Ok(played)
    }

    /// Returns the first output that differs, as recorded and as replayed.
    #[expect(clippy::type_complexity, reason = "it is taken apart at once")]
    fn step(
        &mut self,
        line: Line<Value>,
        replay: &mut Replay,
    ) -> Result<Option<(Option<String>, Option<String>)>, String> {
        match (line, &mut self.process) {
            (Line::Start { at, mut boot, shares_addresses, .. }, None) => {
                if shares_addresses {
                    boot.fixed_addresses = self.addresses.clone();
                } else {
                    *self.addresses = boot.fixed_addresses.clone();
                }
                if (boot.rank, boot.size) != (self.rank, self.job.workload.size()) {
                    return Err(format!("it is the log of rank {} of {}", boot.rank, boot.size));
                } else if boot
                    .host
                    .routes
                    .iter()
                    .flat_map(|route| route.next_hops())
                    .any(|hop| hop.interface >= boot.host.interfaces.len())
                {
                    return Err("a route names an interface that the host lacks".to_owned());
                }
                (self.member.host, self.last) = (Some(boot.host.clone()), (at, "start".into()));
                (self.observer)(Duration::from_nanos(at), Event::Start(self.rank));
                self.process = Some(Process::start(&self.job.config, &self.job.workload, boot));
            }
            (Line::Input { at, input }, Some(process)) => {
                let typed =
                    serde_json::from_value(input.clone()).map_err(|error| error.to_string())?;
                check_handle(&typed)?;
                (self.last, replay.inputs) = ((at, input), replay.inputs + 1);
                // What the worker asks for is in the log too, in its place.
                process.mail.inputs.clear();
                (self.observer)(Duration::from_nanos(at), Event::input(self.rank, &typed));
                process.handle(at, typed);
            }
            (Line::Outputs(recorded), Some(process)) => {
                let replayed = deeds(process.mail.outputs.iter().map(summarise).collect());
                let recorded = deeds(recorded);
                let at = Duration::from_nanos(self.last.0);
                for output in &process.mail.outputs {
                    (self.observer)(at, Event::output(self.rank, output));
                }
                process.pass_over_outputs(self.last.0);
                let first = (0..recorded.len().max(replayed.len()))
                    .find(|&at| recorded.get(at) != replayed.get(at));
                return Ok(first.map(|at| {
                    (recorded.get(at).map(Value::to_string), replayed.get(at).map(Value::to_string))
                }));
            }
            (Line::Turn { at, turn }, Some(process)) => process.take_turn(at, turn),
            (Line::Phase { at }, Some(process)) => process.end_idling(at),
            _ => return Err("a log has one start, on its first line".to_owned()),
        }
        Ok(None)
    }
}
