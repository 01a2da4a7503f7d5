//! The top of a page: the outcome, its cause, the fix, and the part that each fault played.

use std::collections::BTreeSet;
use std::time::Duration;

use wireup_protocol::Rank;
use wireup_protocol::job::{FaultReport, RunResult};
use wireup_protocol::text::{count, duration};

use super::frame::text;
use super::pair::Pair;
use crate::explain::Advice;
use crate::summary::{Item, Line, Section, Subject, Summary, blamed_faults};

/// Further items are folded, so that the drawings stay near the top.
const TROUBLES_UNFOLDED: usize = 2;
const OTHERS_UNFOLDED: usize = 4;
const MOST_FAULTS_LISTED: usize = 100;
const MOST_PAIRS_LINKED: usize = 12;

pub(super) struct Findings<'a> {
    pub(super) result: &'a RunResult,
    pub(super) summary: &'a Summary,
    /// A description of each, in the order of their indices.
    pub(super) faults: &'a [String],
    pub(super) advice: Option<Advice>,
}

impl Findings<'_> {
    pub(super) fn html(&self) -> String {
        let Summary { description, setting, headline, sections, .. } = self.summary;
        let outcome = self.result.outcome.to_string();
        let headline = match headline.strip_prefix(&outcome) {
            Some(rest) => format!("<strong>{outcome}</strong>{}", text(rest)),
            None => text(headline),
        };
        let mood = if self.result.is_clean() { "sound" } else { "unsound" };
        let mut html = format!(
            "<section id=\"verdict\" class=\"{mood}\" aria-labelledby=\"headline\">\
             <h1 id=\"headline\">{headline}</h1>"
        );
        html.extend(description.iter().map(|it| format!("<p id=\"description\">{}</p>", text(it))));
        html += &format!("<p class=\"note\">{}. {}</p>", text(setting), self.ending());
        let on = |subject| sections.iter().filter(move |it| it.subject == subject).map(section);
        html.extend(self.advice.iter().map(advice));
        html.extend(on(Subject::Trouble));
        html += &self.faults();
        html.extend(on(Subject::Other));
        html + "</section>"
    }

    /// A job that fails is not called PASSED, whatever its scenario expects.
    fn ending(&self) -> String {
        let (class, words) = match self.result.passed {
            true if self.result.is_clean() => ("passed", &*self.summary.ending),
            true => ("expected", "This is what the scenario expects."),
            false => ("failed", &*self.summary.ending),
        };
        format!("<span id=\"ending\" class=\"{class}\">{}</span>", text(words))
    }

    fn faults(&self) -> String {
        let hit = blamed_faults(self.result);
        let item = |fault: &FaultReport| {
            let at = fault.struck_at_ns.map(|at| duration(Duration::from_nanos(at)));
            format!(
                "<li id=\"fault-{number}\" tabindex=\"-1\"><span>Fault {number}{}: {}</span>{}</li>",
                at.map(|at| format!(", at {at}")).unwrap_or_default(),
                text(self.faults.get(fault.index).unwrap_or(&fault.kind)),
                hit.get(&fault.index).map(|pairs| links(pairs)).unwrap_or_default(),
                number = fault.index + 1,
            )
        };
        let (blamed, others): (Vec<_>, Vec<_>) = self
            .result
            .faults
            .iter()
            .partition(|it| it.has_struck() && hit.contains_key(&it.index));
        let (struck, idle): (Vec<_>, Vec<_>) = others.into_iter().partition(|it| it.has_struck());
        let title =
            if blamed.is_empty() { "Faults that struck" } else { "Other faults that struck" };
        let groups = [
            ("Faults to blame", "trouble blamed", &blamed, usize::MAX, usize::MAX),
            (title, "struck", &struck, OTHERS_UNFOLDED, MOST_FAULTS_LISTED),
            ("Faults that never struck", "idle", &idle, 0, MOST_FAULTS_LISTED),
        ];
        let group = |(title, class, faults, unfolded, most): (_, _, &Vec<&FaultReport>, _, _)| {
            let items: Vec<String> = faults.iter().take(most).map(|fault| item(fault)).collect();
            listed(title, class, &items, unfolded, faults.len() - items.len())
        };
        groups.into_iter().map(group).collect()
    }
}

fn advice(Advice { verdict, why, fix }: &Advice) -> String {
    let why: String = why.iter().map(|why| format!("<p>{}</p>", text(why))).collect();
    let fix: Vec<String> = fix.trim_end().lines().map(text).collect();
    format!(
        "<div id=\"advice\" class=\"findings trouble\"><h2>Cause and fix</h2>\
         <div><p><strong>{}</strong></p>{why}<pre>{}</pre></div></div>",
        text(verdict),
        fix.join("\n"),
    )
}

fn section(Section { title, subject, items, more }: &Section) -> String {
    let items: Vec<String> = items.iter().map(item).collect();
    match subject {
        Subject::Trouble => listed(title, "trouble", &items, TROUBLES_UNFOLDED, *more),
        _ => listed(title, "plain", &items, OTHERS_UNFOLDED, *more),
    }
}

fn item(Item { text: words, causes, pairs }: &Item) -> String {
    let line = |Line { text: words, faults }: &Line| {
        let link = |index: &usize| format!(" (<a href=\"#fault-{0}\">fault {0}</a>)", index + 1);
        format!("<li>{}{}</li>", text(words), faults.iter().map(link).collect::<String>())
    };
    let causes: String = causes.iter().map(line).collect();
    format!("<li><span>{}</span><ul>{causes}</ul>{}</li>", text(words), links(pairs))
}

/// Links to the sequence diagrams of some pairs.
fn links(pairs: &[(Rank, Rank)]) -> String {
    let pairs: BTreeSet<Pair> =
        pairs.iter().filter(|(a, b)| a != b).map(|&(a, b)| Pair::new(a, b)).collect();
    if pairs.is_empty() {
        return String::new();
    }
    let link = |pair: &Pair| format!("<a href=\"#pair={pair}\">{} and {}</a>", pair.0, pair.1);
    let mut shown: Vec<String> = pairs.iter().take(MOST_PAIRS_LINKED).map(link).collect();
    shown.extend((pairs.len() > shown.len()).then(|| "and others".to_owned()));
    format!("<p class=\"pairs\">Ranks {}</p>", shown.join(", "))
}

/// `items` are HTML, and `more` were left out of them.
fn listed(title: &str, class: &str, items: &[String], unfolded: usize, more: usize) -> String {
    if items.is_empty() {
        return String::new();
    }
    let (first, folded) = items.split_at(unfolded.min(items.len()));
    let mut body = format!("<ul>{}</ul>", first.concat());
    if folded.len() + more > 0 {
        let hidden = folded.len() + more;
        let label =
            if first.is_empty() { count(hidden, "fault") } else { format!("{hidden} more") };
        let rest =
            (more > 0).then(|| format!("<p class=\"note\">{more} are left out; see --json.</p>"));
        body += &format!(
            "<details><summary>{label}</summary><ul>{}</ul>{}</details>",
            folded.concat(),
            rest.unwrap_or_default(),
        );
    }
    format!("<div class=\"findings {class}\"><h2>{}</h2><div>{body}</div></div>", text(title))
}
