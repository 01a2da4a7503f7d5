//! A sweep's result as JUnit XML.
//!
//! Each scenario is one test case, whose name does not depend on its result: GitLab calls a failure
//! fixed only if the same case now passes. It shows an element's text, and Jenkins its `message`.

use std::io::{self, Write};
use std::path::{Component, Path};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};
use wireup_protocol::text::count;
use wireup_sim::sweep::{ScenarioResult, Shard, SweepResult};

use super::summary::trouble;
use crate::output::one_line;

struct Case {
    class: String,
    name: String,
    /// None if it passed.
    problem: Option<Problem>,
}

struct Problem {
    /// `failure`, `error` or `skipped`.
    element: &'static str,
    message: String,
    details: Vec<String>,
}

pub(super) fn write(result: &SweepResult, to: &mut dyn Write) -> io::Result<()> {
    let mut cases: Vec<Case> =
        result.scenarios.iter().map(|scenario| case(scenario, result.shard)).collect();
    if !result.complete {
        let message = "the sweep stopped before all of its runs were made".to_owned();
        let problem = Some(Problem { element: "error", message, details: Vec::new() });
        cases.push(Case { class: "sweep".to_owned(), name: "complete".to_owned(), problem });
    }
    let total = |element| {
        let problems = cases.iter().filter_map(|case| case.problem.as_ref());
        problems.filter(|problem| problem.element == element).count().to_string()
    };
    let totals = [
        ("name", "wireup sweep"),
        ("tests", &cases.len().to_string()),
        ("failures", &total("failure")),
        ("errors", &total("error")),
    ];
    let mut xml = Writer::new_with_indent(to, b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").with_attributes(totals).write_inner_content(|xml| {
        let suite = xml.create_element("testsuite").with_attributes(totals);
        let suite = suite.with_attribute(("skipped", &*total("skipped")));
        suite.write_inner_content(|xml| cases.iter().try_for_each(|case| case.write(xml))).map(drop)
    })?;
    writeln!(xml.get_mut())
}

fn case(scenario: &ScenarioResult, shard: Shard) -> Case {
    let failed: u64 = scenario.causes.iter().map(|cause| cause.runs).sum();
    let runs = count(scenario.runs, "run");
    let problem = if failed > 0 {
        Some(("failure", format!("{failed} of {runs} failed")))
    } else if scenario.has_failed() {
        Some(("failure", format!("its {runs} did not show all that it expects")))
    } else if scenario.unfinished.is_some() {
        Some(("error", "a run could not be finished".to_owned()))
    } else if !(scenario.passed && scenario.complete) {
        Some(("skipped", format!("stopped after {runs}")))
    } else {
        None
    };
    let seeds = if shard == Shard::WHOLE { "all seeds".into() } else { format!("shard {shard}") };
    Case {
        class: class_name(&scenario.file),
        name: format!("{}: {seeds}", scenario.profile),
        problem: problem.map(|(element, message)| Problem {
            element,
            message,
            details: trouble(scenario),
        }),
    }
}

/// Readers split it at dots, so `./tests/ring.v2.toml` is `tests.ring_v2`.
fn class_name(file: &str) -> String {
    let path = Path::new(file).with_extension("");
    let names = path.components().filter(|part| matches!(part, Component::Normal(_)));
    let names = names.map(|name| name.as_os_str().to_string_lossy().replace('.', "_"));
    names.collect::<Vec<_>>().join(".")
}

impl Case {
    /// XML has no way at all to write control characters.
    fn write(&self, xml: &mut Writer<&mut dyn Write>) -> io::Result<()> {
        let case = xml.create_element("testcase").with_attributes([
            ("classname", &*one_line(&self.class)),
            ("name", &*one_line(&self.name)),
        ]);
        let Some(Problem { element, message, details }) = &self.problem else {
            return case.write_empty().map(drop);
        };
        let lines: Vec<_> =
            [message].into_iter().chain(details).map(|line| one_line(line)).collect();
        let problem = |xml: &mut Writer<&mut dyn Write>| {
            let element = xml.create_element(*element).with_attribute(("message", &**message));
            element.write_text_content(BytesText::new(&lines.join("\n"))).map(drop)
        };
        case.write_inner_content(problem).map(drop)
    }
}
