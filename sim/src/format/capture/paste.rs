//! Text as it comes from a terminal or a mail: colour codes, prompts, and several hosts in one.

use std::collections::{BTreeMap, BTreeSet};

use super::{addr, firewall, json, route, rule};
use crate::format::error::{Result, ScenarioError};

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

    /// Whether it begins an interface, a route, a rule, a firewall's table or JSON.
    fn opens_output(&self) -> bool {
        json::opens(self.text) || self.opens_text()
    }

    fn opens_text(&self) -> bool {
        let words = self.words();
        !words.0.is_empty()
            && (addr::is_heading(&words)
                || route::is_route(&words)
                || rule::is_rule(&words)
                || firewall::opens(&words))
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
    /// Whether it is the output of a task of `srun -l`, and whether that printed no host name.
    pub(super) is_task: bool,
    pub(super) is_unnamed: bool,
    pub(super) lines: Vec<Line<'a>>,
}

impl<'a> Section<'a> {
    fn of_host(name: Option<&str>, lines: Vec<Line<'a>>) -> Self {
        Self { name: name.map(str::to_owned), is_task: false, is_unnamed: false, lines }
    }
}

/// What a web page or a tracker makes of a paste, and what it was.
const MARKUP: [(&str, &str); 11] = [
    ("&lt;", "<"),
    ("&gt;", ">"),
    ("&nbsp;", " "),
    ("&quot;", "\""),
    ("<br>", ""),
    ("<pre>", ""),
    ("</pre>", ""),
    ("<code>", ""),
    ("</code>", ""),
    ("\\_", "_"),
    ("\\<", "<"),
];

/// The text without a terminal's escape sequences, and without what a web page hides in it.
pub(crate) fn plain(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    // Line by line, so that an escape sequence that was cut short swallows no more.
    for line in text.lines() {
        for c in anstream::adapter::strip_str(line).flat_map(str::chars) {
            match c {
                '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => {}
                '\u{2010}' | '\u{2011}' => plain.push('-'),
                '\u{201c}' | '\u{201d}' => plain.push('"'),
                '\u{85}' | '\u{2028}' => plain.push('\n'),
                c if c.is_whitespace() => plain.push(' '),
                c => plain.push(c),
            }
        }
        plain.push('\n');
    }
    for (mark, meant) in MARKUP {
        if plain.contains(mark) {
            plain = plain.replace(mark, meant);
        }
    }
    plain
}

/// A line without Markdown's marks for quotes, lists, code and bold type.
fn unmarked(text: &str) -> &str {
    let text = text.trim_start_matches([' ', '>']).trim_end();
    let text =
        ["- ", "* ", "\u{2022} "].iter().find_map(|it| text.strip_prefix(it)).unwrap_or(text);
    text.trim_start_matches("**").trim_end_matches("**").trim_matches(['`', ' '])
}

fn lines(text: &str) -> impl Iterator<Item = Line<'_>> {
    let line = |(number, text)| Line { number, text: unmarked(text) };
    (1..).zip(text.lines()).map(line).filter(|line| !line.text.is_empty())
}

/// Whether a file that may be anything has a line of a capture.
pub(super) fn holds_output(text: &str) -> bool {
    let is_program = text.contains("\0\0\0\0");
    let opens = |line: Line| line.opens_text() || line.label().is_some_and(|it| it.1.opens_text());
    !is_program && (json::has_known_key(text) || lines(&plain(text)).any(opens))
}

pub(super) fn sections(text: &str) -> Result<Vec<Section<'_>>> {
    let lines: Vec<Line> = lines(text).collect();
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
        Section { name: Some(name), is_task, is_unnamed: is_task && printed.is_none(), lines }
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
        Ok(Section::of_host(hosts, lines))
    };
    blocks.into_iter().map(section).collect::<Result<_>>().map(Some)
}

/// A session in which several hosts were visited is parted at its prompts, or else at its titles.
fn by_host(lines: Vec<Line>) -> Vec<Section> {
    let by_title = || {
        let titles = titles(&lines);
        parted(&lines, |at| title(&lines[at..]).filter(|name| titles.contains(name)))
    };
    let parted = parted(&lines, |at| prompt_host(lines[at].text)).or_else(by_title);
    parted.unwrap_or_else(|| vec![Section::of_host(None, lines)])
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
    let section = |(name, lines)| Section::of_host(name, lines);
    (hosts.len() > 1).then(|| hosts.into_iter().map(section).collect())
}

/// The titles that name hosts: those above `ip`'s loopback or, where an interface is listed twice,
/// above any interface. Other titles may name a command or an interface.
fn titles<'a>(lines: &[Line<'a>]) -> BTreeSet<&'a str> {
    let interface = |line: &Line<'a>| addr::begins(&line.words());
    let mut names = BTreeSet::new();
    let has_twice = !lines.iter().filter_map(interface).all(|name| names.insert(name));
    let names_host = |at: usize| {
        let name = title(&lines[at..])?;
        let next = below(&lines[at..])?;
        let is_loopback = ["1: lo", "lo "].iter().any(|start| next.text.starts_with(start))
            || next.text.contains("\"lo\"");
        let is_first = is_loopback || (has_twice && interface(next).is_some());
        (is_first && !names.contains(name)).then_some(name)
    };
    (0..lines.len()).filter_map(names_host).collect()
}

fn undecorated<'a>(line: &Line<'a>) -> &'a str {
    line.text.trim_matches(|c| " -=#*:<>_[]`~".contains(c))
}

/// The output that the first line stands above, past any rule and command.
fn below<'b, 'a>(lines: &'b [Line<'a>]) -> Option<&'b Line<'a>> {
    let is_between = |line: &&Line| {
        let command = line.text.trim_start_matches(['$', '#', ' ']).trim_start_matches("sudo ");
        undecorated(line).is_empty()
            || ["ip ", "ifconfig"].iter().any(|start| command.starts_with(start))
            || is_any(line.text, &["console", "text", "shell", "sh", "bash"])
    };
    lines[1..].iter().take(8).find(|line| !is_between(line)).filter(|line| line.opens_output())
}

/// The name in a first line such as `== n1 ==` or `On n1:` that stands above some output.
fn title<'a>(lines: &[Line<'a>]) -> Option<&'a str> {
    let words: Vec<&str> = undecorated(&lines[0]).split(' ').collect();
    let name = match *words {
        [name] if !is_any(name, &["ifconfig", "console", "text", "shell", "sh", "bash"]) => name,
        [.., before, name]
            if is_any(before.trim_end_matches(':'), &["on", "from", "for", "host", "node"]) =>
        {
            name
        }
        _ => return None,
    };
    let name = name.trim_matches(['*', '`']);
    (is_host_name(name) && !lines[0].opens_output() && below(lines).is_some()).then_some(name)
}

/// Where the command after a prompt such as `[me@n1 ~]$`, `me@n1:~$` or `n1:~ #` ran.
fn prompt_host(text: &str) -> Option<&str> {
    let (prompt, command) = text.split_once(['$', '#', '%'])?;
    // `nft -a` ends each rule with `# handle 4`.
    if command.starts_with(" handle ") {
        return None;
    }
    let mut words = command.split_whitespace();
    let remote = (words.next() == Some("ssh")).then(|| words.find(|word| !word.starts_with('-')));
    let host = match (remote.flatten(), prompt.split_once('@')) {
        (Some(target), _) => target.rsplit('@').next()?,
        (None, Some((_, rest))) => rest.split([':', ' ', ']']).next()?,
        (None, None) => {
            // Without a user, only a folder may follow the name.
            let prompt = prompt.rsplit(") ").next()?.trim_matches(['[', ']', ' ']);
            let (host, folder) = prompt.split_once([':', ' ']).unwrap_or((prompt, "~"));
            let is_shell = ["bash-", "sh-"].iter().any(|shell| host.starts_with(shell));
            let is_prompt = folder.starts_with(['~', '/']) && command.starts_with(' ');
            Some(host).filter(|_| is_prompt && !is_shell)?
        }
    };
    (is_host_name(host) && !text.contains(['{', '<'])).then_some(host)
}

fn is_host_name(word: &str) -> bool {
    word.starts_with(char::is_alphanumeric)
        && word.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
}
