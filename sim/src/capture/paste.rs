//! Text as it comes from a terminal or a mail: colour codes, prompts, and several hosts in one.

use std::collections::{BTreeMap, BTreeSet};

use super::{addr, json, route};
use crate::scenario::error::{Result, ScenarioError};

/// A line without its indentation, quoting and host label.
#[derive(Clone, Copy, Debug)]
pub(super) struct Line<'a> {
    /// In the file, from 1.
    pub(super) number: usize,
    pub(super) text: &'a str,
}

impl<'a> Line<'a> {
    pub(super) fn words(&self) -> Words<'a> {
        Words(self.text.split_whitespace().collect())
    }

    pub(super) fn shown(&self) -> String {
        self.text.chars().take(120).collect()
    }

    pub(super) fn error(&self, problem: impl Into<String>, help: &str) -> ScenarioError {
        ScenarioError::new(problem, help)
            .on_line(self.number, &("\n".repeat(self.number - 1) + self.text))
    }

    /// Whether it begins an interface, a route or JSON.
    fn opens_output(&self) -> bool {
        let words = self.words();
        json::opens(self.text) || addr::is_heading(&words) || route::is_route(&words)
    }

    /// The host that pdsh, clush or srun complains of, and the complaint.
    fn complaint(&self) -> Option<(&'a str, Self)> {
        let (launcher, rest) = self.text.split_once(": ")?;
        let (host, text) = rest.trim_start_matches("error: ").split_once(": ")?;
        let is_launcher = ["clush", "srun"].contains(&launcher) || launcher.starts_with("pdsh@");
        (is_launcher && !host.contains(' ')).then_some((host, Self { text, ..*self }))
    }

    /// The `node1` of pdsh or the `1` of `srun -l`, and the rest.
    fn label(&self) -> Option<(&'a str, Self)> {
        let (first, rest) = self.text.split_once(char::is_whitespace).unwrap_or((self.text, ""));
        let label = first.strip_suffix(':').filter(|label| is_host_name(label))?;
        Some((label, Self { text: rest.trim_start(), ..*self }))
    }
}

/// The words of a line. Keywords are matched in any letter case.
pub(super) struct Words<'a>(pub(super) Vec<&'a str>);

impl<'a> Words<'a> {
    pub(super) fn is(&self, at: usize, keywords: &[&str]) -> bool {
        self.0.get(at).is_some_and(|word| is_any(word, keywords))
    }

    pub(super) fn has(&self, keyword: &str) -> bool {
        self.0.iter().any(|word| word.eq_ignore_ascii_case(keyword))
    }

    pub(super) fn after(&self, keyword: &str) -> Option<&'a str> {
        self.0.windows(2).find(|pair| pair[0].eq_ignore_ascii_case(keyword)).map(|pair| pair[1])
    }
}

pub(super) fn is_any(word: &str, keywords: &[&str]) -> bool {
    keywords.iter().any(|keyword| word.eq_ignore_ascii_case(keyword))
}

pub(super) fn starts_with(word: &str, prefix: &str) -> bool {
    word.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
}

/// The lines of one host.
pub(super) struct Section<'a> {
    pub(super) name: Option<String>,
    pub(super) is_task: bool,
    pub(super) lines: Vec<Line<'a>>,
}

/// The text without a terminal's escape sequences, and without what a web page hides in it.
pub(super) fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\u{1b}' => match chars.next_if(|&c| c != '\n') {
                Some('[') => {
                    while chars.next_if(|c| (' '..='?').contains(c)).is_some() {}
                    chars.next_if(|c| ('@'..='~').contains(c));
                }
                // A window title, which ends with a bell or another escape.
                Some(']') => while chars.next_if(|c| !"\u{7}\u{1b}\n".contains(*c)).is_some() {},
                Some('(' | ')') => _ = chars.next_if(|&c| c != '\n'),
                _ => {}
            },
            '\0' | '\u{7}' | '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {}
            '\u{2010}' | '\u{2011}' => plain.push('-'),
            '\u{201c}' | '\u{201d}' => plain.push('"'),
            '\u{85}' | '\u{2028}' => plain.push('\n'),
            c if c.is_whitespace() && c != '\n' => plain.push(' '),
            c => plain.push(c),
        }
    }
    plain
}

pub(super) fn sections(text: &str) -> Result<Vec<Section<'_>>> {
    let line = |(number, text)| Line {
        number,
        text: str::trim_start_matches(text, [' ', '>']).trim_end(),
    };
    let lines: Vec<Line> =
        (1..).zip(text.lines()).map(line).filter(|line| !line.text.is_empty()).collect();
    let is_labelled = |line: &Line| {
        line.label().is_some_and(|(_, rest)| rest.opens_output()) && !line.opens_output()
    };
    if lines.iter().any(is_labelled) {
        return by_label(&lines);
    }
    Ok(by_frame(&lines)?.unwrap_or_else(|| by_host(lines)))
}

fn by_label<'a>(lines: &[Line<'a>]) -> Result<Vec<Section<'a>>> {
    let mut hosts: BTreeMap<&str, Vec<Line>> = BTreeMap::new();
    let mut began = false;
    let (mut titles, mut complaints) = (BTreeSet::new(), Vec::new());
    for line in lines {
        if line.opens_output() || addr::has_address(&line.words()) {
            let help = "keep the output of pdsh or `srun -l` in a file of its own";
            return Err(line.error("this line names no host, though others do", help));
        }
        if let Some((host, complaint)) = line.complaint() {
            complaints.push((host, complaint));
            continue;
        }
        let Some((label, rest)) = line.label().filter(|(_, rest)| !rest.text.is_empty()) else {
            continue;
        };
        began |= rest.opens_output();
        if !began && label.starts_with(char::is_uppercase) {
            titles.insert(label);
        }
        hosts.entry(label).or_default().push(rest);
    }
    hosts.retain(|label, lines| !titles.contains(label) || lines.iter().any(Line::opens_output));
    for (host, complaint) in complaints {
        hosts.entry(host).or_insert_with(|| vec![complaint]);
    }
    let section = |(label, lines): (&str, Vec<Line<'a>>)| {
        let is_task = label.bytes().all(|byte| byte.is_ascii_digit());
        // As from: srun -l sh -c 'hostname; ip addr'
        let printed = lines.first().map(|line| line.text).filter(|text| is_host_name(text));
        let name = match printed {
            Some(name) if is_task => name.to_owned(),
            None if is_task => format!("task{label}"),
            _ => label.to_owned(),
        };
        Section { name: Some(name), is_task, lines }
    };
    Ok(hosts.into_iter().map(section).collect())
}

/// The blocks of `clush -b` and `dshbak`, if there are several. Each has its hosts between two rules.
fn by_frame<'a>(lines: &[Line<'a>]) -> Result<Option<Vec<Section<'a>>>> {
    let is_rule = |line: &Line| {
        matches!(line.text.len(), 15 | 16) && line.text.bytes().all(|byte| byte == b'-')
    };
    let mut blocks: BTreeMap<Option<&str>, Vec<Line>> = BTreeMap::new();
    let (mut rest, mut hosts) = (lines, None);
    loop {
        rest = match rest {
            [above, title, below, rest @ ..] if is_rule(above) && is_rule(below) => {
                hosts = title.text.split(' ').next();
                rest
            }
            [line, rest @ ..] => {
                blocks.entry(hosts).or_default().push(*line);
                rest
            }
            [] => break,
        };
    }
    blocks.retain(|hosts, lines| hosts.is_some() || lines.iter().any(Line::opens_output));
    if blocks.keys().flatten().count() < 2 {
        return Ok(None);
    }
    let section = |(hosts, lines): (Option<&str>, Vec<Line<'a>>)| {
        let group = hosts.filter(|hosts| !is_host_name(hosts));
        if let Some((group, line)) = group.zip(lines.iter().find(|line| line.opens_output())) {
            let help = "leave out the -b of clush or the -c of dshbak, so that each host has its own lines";
            return Err(line.error(format!("this output is shared by the hosts {group}"), help));
        }
        Ok(Section { name: hosts.map(str::to_owned), is_task: false, lines })
    };
    blocks.into_iter().map(section).collect::<Result<_>>().map(Some)
}

/// A session in which several hosts were visited is parted at its prompts, or else at its titles.
fn by_host(lines: Vec<Line>) -> Vec<Section> {
    let parted = parted(&lines, |at| prompt_host(lines[at].text))
        .or_else(|| parted(&lines, |at| title_host(&lines[at..])));
    parted.unwrap_or_else(|| vec![Section { name: None, is_task: false, lines }])
}

/// None unless there are several hosts. `named_at` tells at which lines a host begins.
fn parted<'a>(
    lines: &[Line<'a>],
    named_at: impl Fn(usize) -> Option<&'a str>,
) -> Option<Vec<Section<'a>>> {
    let mut hosts: BTreeMap<Option<&str>, Vec<Line>> = BTreeMap::new();
    let mut host = None;
    for (at, line) in lines.iter().enumerate() {
        match named_at(at) {
            Some(named) => host = Some(named),
            None => hosts.entry(host).or_default().push(*line),
        }
    }
    hosts.retain(|_, lines| lines.iter().any(Line::opens_output));
    let section = |(name, lines): (Option<&str>, _)| Section {
        name: name.map(str::to_owned),
        is_task: false,
        lines,
    };
    (hosts.len() > 1).then(|| hosts.into_iter().map(section).collect())
}

/// The name in a line such as `== n1 ==` that stands above `ip`'s loopback.
fn title_host<'a>(lines: &[Line<'a>]) -> Option<&'a str> {
    let bare = |line: &Line<'a>| line.text.trim_matches(|c| " -=#*:<".contains(c));
    let name = Some(bare(&lines[0])).filter(|name| is_host_name(name))?;
    let next = lines[1..].iter().find(|line| !bare(line).is_empty())?;
    let is_loopback = ["1: lo", "lo "].iter().any(|start| next.text.starts_with(start))
        || next.text.contains("\"lo\"");
    (is_loopback && next.opens_output()).then_some(name)
}

/// Where the command after a prompt such as `[me@n1 ~]$` or `me@n1:~$` ran.
fn prompt_host(text: &str) -> Option<&str> {
    let (prompt, command) = text.split_once(['$', '#', '%'])?;
    let mut words = command.split_whitespace();
    let remote = (words.next() == Some("ssh")).then(|| words.find(|word| !word.starts_with('-')));
    let host = match remote.flatten() {
        Some(target) => target.rsplit('@').next()?,
        None => prompt.split_once('@')?.1.split([':', ' ', ']']).next()?,
    };
    (is_host_name(host) && !text.contains(['{', '<'])).then_some(host)
}

fn is_host_name(word: &str) -> bool {
    word.starts_with(char::is_alphanumeric)
        && word.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
}
