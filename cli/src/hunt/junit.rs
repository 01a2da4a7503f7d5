//! A sweep's result as JUnit XML: a test case for each scenario that passes, and for each cause.

use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};
use wireup_protocol::text::count;
use wireup_sim::sweep::{ScenarioResult, SweepResult};

use crate::output::{harmless, one_line};

struct Case {
    class: String,
    name: String,
    /// The message and the details.
    failure: Option<(String, String)>,
}

pub(super) fn write(result: &SweepResult, to: &mut dyn Write) -> io::Result<()> {
    let mut cases: Vec<Case> = result.scenarios.iter().flat_map(cases).collect();
    if !result.complete {
        let failure = Some(("the sweep was interrupted".to_owned(), String::new()));
        cases.push(Case { class: "sweep".to_owned(), name: "complete".to_owned(), failure });
    }
    let (tests, failures) = (
        cases.len().to_string(),
        cases.iter().filter(|case| case.failure.is_some()).count().to_string(),
    );
    let totals = [("name", "wireup sweep"), ("tests", &*tests), ("failures", &*failures)];
    let mut xml = Writer::new_with_indent(to, b' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").with_attributes(totals).write_inner_content(|xml| {
        let suite = xml.create_element("testsuite").with_attributes(totals);
        suite.write_inner_content(|xml| cases.iter().try_for_each(|case| case.write(xml))).map(drop)
    })?;
    writeln!(xml.get_mut())
}

fn cases(scenario: &ScenarioResult) -> Vec<Case> {
    let case = |name: String, failure| Case {
        class: scenario.file.clone(),
        name: format!("{}: {name}", scenario.profile),
        failure,
    };
    let mut cases: Vec<Case> =
        scenario.passed.then(|| case("all seeds".to_owned(), None)).into_iter().collect();
    for cause in &scenario.causes {
        let shrunk =
            cause.shrunk.as_ref().map(|file| format!("\nshrunk: {file}")).unwrap_or_default();
        let message =
            format!("{} failed, the first with seed {}", count(cause.runs, "run"), cause.seed);
        cases.push(case(
            cause.cause.clone(),
            Some((message, format!("replay: {}{shrunk}", cause.replay))),
        ));
    }
    if let Some(outcome) = scenario.never_reached {
        cases.push(case(
            format!("sometimes {outcome}"),
            Some((format!("no seed ended in {outcome}"), String::new())),
        ));
    }
    cases
}

impl Case {
    /// XML has no way at all to write control characters.
    fn write(&self, xml: &mut Writer<&mut dyn Write>) -> io::Result<()> {
        let element = xml.create_element("testcase").with_attributes([
            ("classname", &*one_line(&self.class)),
            ("name", &*one_line(&self.name)),
        ]);
        let Some((message, details)) = &self.failure else {
            return element.write_empty().map(drop);
        };
        let failure = |xml: &mut Writer<&mut dyn Write>| {
            let element = xml.create_element("failure").with_attribute(("message", &**message));
            element.write_text_content(BytesText::new(&harmless(details))).map(drop)
        };
        element.write_inner_content(failure).map(drop)
    }
}
