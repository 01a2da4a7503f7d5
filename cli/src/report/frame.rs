//! What every page has around its drawings.

use quick_xml::escape::escape;

use super::pair::Pair;
use super::sequence::clipped;
use super::verdict::Findings;
use crate::output::harmless;

pub(super) const LONGEST_TEXT: usize = 2000;

/// How the report was asked for.
pub(super) struct Request<'a> {
    pub(super) name: String,
    /// A shell line that makes it again.
    pub(super) command: String,
    pub(super) pairs: &'a [Pair],
}

/// A user's text, as HTML.
pub(super) fn text(raw: &str) -> String {
    escape(clipped(harmless(raw), LONGEST_TEXT)).into_owned()
}

/// Fills each `@name@` of a template. It is one pass, so a user's text is never taken for a name.
pub(super) fn filled(template: &str, parts: &[(&str, &str)]) -> String {
    let part = |name| parts.iter().find(|part| part.0 == name).expect("each name has a part").1;
    let pieces = template.split('@').enumerate();
    pieces.map(|(index, piece)| if index % 2 == 1 { part(piece) } else { piece }).collect()
}

/// `drawings` is HTML, and `script` runs once it is in place.
pub(super) fn page(request: &Request, findings: &Findings, drawings: &str, script: &str) -> String {
    let parts = [
        ("outcome", &*findings.result.outcome.to_string()),
        ("name", &text(&request.name)),
        ("style", include_str!("page/style.css")),
        ("verdict", &findings.html()),
        ("drawings", drawings),
        ("version", env!("CARGO_PKG_VERSION")),
        ("command", &text(&request.command)),
        ("frame", include_str!("page/frame.js")),
        ("script", script),
    ];
    filled(include_str!("page/frame.html"), &parts)
}
