//! The messages in a job's log, found by a family's patterns.
//!
//! A phrase is looked for anywhere in a line, so whatever a launcher or a scheduler puts before
//! it does no harm. Only the label of a rank is read, to keep apart lines that are interleaved.

mod template;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::Range;

use serde::Serialize;
use wireup_protocol::advisor::{Fact, LogPattern, LogPatterns};

use super::capture::plain;
use super::error::{Result, fail};

const MAX_MESSAGES: usize = 100_000;
/// No message has more lines of its own.
const MOST_LINES: usize = 24;
/// How far below its first line they are looked for, among those of other ranks.
const MOST_BETWEEN: usize = 128;
/// The facts of a line are within so many bytes of its start, or of its message's phrase.
const MOST_BYTES: usize = 512;

/// What a message names.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub struct Named {
    /// The host that printed it.
    pub host: Option<String>,
    /// The other host.
    pub peer: Option<String>,
    /// The address that was dialled.
    pub dialled: Option<IpAddr>,
    /// The port that was dialled.
    pub port: Option<u16>,
    /// The address that a connection came from.
    pub source: Option<IpAddr>,
    /// The addresses that the other host was known by.
    pub known: Vec<IpAddr>,
    /// The system's error, as it was printed.
    pub error: Option<String>,
    /// What else it is about, such as a setting's value.
    pub subject: Option<String>,
    /// The rank that printed it, and how many there are.
    #[serde(skip)]
    pub(crate) place: [Option<u32>; 2],
}

/// A message, with those that repeat it word for word.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Message {
    pub(crate) pattern: &'static LogPattern,
    /// That of the first, from 1.
    pub(crate) line: usize,
    pub(crate) count: usize,
    pub(crate) named: Named,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Log {
    /// In the order of their first lines.
    pub(crate) messages: Vec<Message>,
    /// The profiles whose versions may have printed it. Empty if it does not show.
    pub(crate) profiles: BTreeSet<&'static str>,
    /// The numbers of the lines that the messages take, in order.
    spans: Vec<Range<usize>>,
}

impl Log {
    pub(crate) fn has_message_at(&self, line: usize) -> bool {
        let begun = &self.spans[..self.spans.partition_point(|span| span.start <= line)];
        begun.last().is_some_and(|span| span.contains(&line))
    }
}

pub(crate) fn read(text: &str, patterns: LogPatterns) -> Result<Log> {
    let is_plain = text.is_ascii()
        && !text.contains('\x1b')
        && !text.contains("&nbsp;")
        && !text.contains("&quot;");
    let text = if is_plain { Cow::Borrowed(text) } else { Cow::Owned(plain(text)) };
    let mut found = Vec::new();
    for pattern in patterns.messages {
        let offsets = pattern.phrases.iter().flat_map(|phrase| text.match_indices(phrase));
        found.extend(offsets.take(MAX_MESSAGES + 1).map(|(offset, _)| (offset, pattern)));
        if found.len() > MAX_MESSAGES {
            let help =
                format!("the limit is {MAX_MESSAGES}; give its beginning, as `head` cuts it");
            return fail("the log has too many messages", help);
        }
    }
    if found.is_empty() {
        return Ok(Log::default());
    }
    found.sort_by_key(|(offset, _)| *offset);
    let lines: Vec<&str> = text.split('\n').collect();
    let start = |line: &str| line.as_ptr().addr() - text.as_ptr().addr();
    let line_at = |offset| lines.partition_point(|line| start(line) <= offset) - 1;
    let firsts: BTreeSet<usize> = found.iter().map(|(offset, _)| line_at(*offset)).collect();

    let mut log = Log::default();
    let mut places = BTreeMap::new();
    for (offset, pattern) in found {
        let at = line_at(offset);
        let column = offset - start(lines[at]);
        let (own, end) = lines_of(&lines, at, column, &firsts);
        log.spans.push(at + 1..end + 1);
        let named = named(&own, pattern);
        let place = *places.entry((pattern.name, named.clone())).or_insert(log.messages.len());
        match log.messages.get_mut(place) {
            Some(same) => same.count += 1,
            None => log.messages.push(Message { pattern, line: at + 1, count: 1, named }),
        }
    }
    let marks = patterns.marks.iter().filter(|(words, _)| text.contains(words));
    log.profiles = marks.flat_map(|(_, profiles)| profiles.iter().copied()).collect();
    Ok(log)
}

/// The lines of the message whose phrase is at `column` of line `at`, and where they end.
fn lines_of<'a>(
    lines: &[&'a str],
    at: usize,
    column: usize,
    firsts: &BTreeSet<usize>,
) -> (Vec<&'a str>, usize) {
    let first = within(lines[at], column.saturating_sub(MOST_BYTES)..column + MOST_BYTES);
    let rank = label(within(lines[at], 0..column.min(MOST_BYTES)));
    let mut own = vec![first];
    let mut end = at + 1;
    for (below, line) in lines.iter().enumerate().skip(at + 1).take(MOST_BETWEEN) {
        let line = within(line, 0..MOST_BYTES);
        if rank.is_some() && label(line) != rank {
            continue;
        }
        if line.contains("----------") || firsts.contains(&below) || own.len() == MOST_LINES {
            break;
        }
        own.push(line);
        end = below + 1;
    }
    (own, end)
}

/// As much of a range of bytes as the text has in whole characters.
fn within(text: &str, range: Range<usize>) -> &str {
    let boundary = |at: usize| (0..=at.min(text.len())).rfind(|&at| text.is_char_boundary(at));
    &text[boundary(range.start).unwrap_or(0)..boundary(range.end).unwrap_or(0)]
}

/// The `[1,0]` of `--tag-output`, the `0` of `srun -l`, or the `node0` of pdsh.
fn label(line: &str) -> Option<&str> {
    if let Some((before, _)) = line.split_once("<std") {
        return before.rfind('[').and_then(|at| before[at..].split_inclusive(']').next());
    }
    let word = line.split_whitespace().next()?.strip_suffix(':')?;
    word.contains(|c: char| c.is_ascii_digit()).then_some(word).filter(|it| !it.contains(':'))
}

fn named(lines: &[&str], pattern: &LogPattern) -> Named {
    let mut named = Named::default();
    for &(fact, template) in pattern.facts.iter().rev() {
        let mut values = lines
            .iter()
            .enumerate()
            .filter_map(|(at, line)| Some((at, template::value(template, line)?)));
        let Some((at, value)) = values.next() else { continue };
        let word = value.split_whitespace().next().unwrap_or("");
        let text = || Some(value.to_owned()).filter(|text| !text.is_empty());
        match fact {
            Fact::Host => named.host = host(word),
            Fact::Peer => named.peer = host(word),
            Fact::Dialled => {
                let (address, port) = endpoint(word).unzip();
                named.dialled = address.or(named.dialled);
                named.port = port.flatten().or(named.port);
            }
            Fact::Port => named.port = word.parse().ok(),
            Fact::Source => named.source = word.parse().ok(),
            Fact::Known => {
                let words = lines[at..].iter().flat_map(|line| line.split_whitespace());
                named.known = words.filter_map(|word| word.parse().ok()).collect();
            }
            Fact::Error => named.error = text(),
            Fact::Subject => named.subject = text(),
            Fact::Interface => {
                let after =
                    |(at, _): (usize, _)| Some((&value[..at], endpoint(&value[at + 1..])?.0));
                let (name, address) = value.match_indices(':').find_map(after).unzip();
                (named.subject, named.source) = (name.map(str::to_owned), address);
            }
            Fact::HostOfThread => named.host = lines[0].split_whitespace().find_map(host_of_thread),
            Fact::Rank => named.place[0] = word.parse().ok(),
            Fact::Ranks => named.place[1] = word.parse().ok(),
        }
    }
    named
}

/// A stand-in such as `unknown!` or `<unknown>` is none.
fn host(word: &str) -> Option<String> {
    let is_name = word.chars().all(|c| c.is_alphanumeric() || "-_.:".contains(c));
    (is_name && !["", "unknown"].contains(&word)).then(|| word.to_owned())
}

/// The `node1` of `node1:4410:0`, in brackets or not, and after any label.
fn host_of_thread(word: &str) -> Option<String> {
    let mut parts = word.trim_end_matches(']').rsplit([':', '[']);
    let are_numbers = parts.by_ref().take(2).all(|part| part.parse::<u32>().is_ok());
    // A time of day has the same shape.
    let is_name = |name: &&str| name.starts_with(|c: char| c.is_alphabetic());
    parts.next().filter(is_name).filter(|_| are_numbers).and_then(host)
}

/// An IPv6 address may be printed without brackets, so what follows its last colon is the port.
fn endpoint(word: &str) -> Option<(IpAddr, Option<u16>)> {
    if word.contains(['<', '%']) || word.starts_with("::ffff:") {
        let (address, port) = word.split_once('<').unwrap_or((word, ""));
        let address: IpAddr = address.split('%').next()?.parse().ok()?;
        return Some((address.to_canonical(), port.split('>').next()?.parse().ok()));
    }
    let with_port = || {
        let (address, port) = word.rsplit_once(':')?;
        Some((address.parse().ok()?, Some(port.parse().ok().filter(|&port| port >= 1024)?)))
    };
    let bare = || Some((word.parse().ok()?, None));
    let with_low_port =
        || word.parse::<std::net::SocketAddr>().ok().map(|it| (it.ip(), Some(it.port())));
    with_port().or_else(bare).or_else(with_low_port)
}
