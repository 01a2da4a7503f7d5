//! `[times]`: how long the launcher's services and an accept take.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::spec::Spec;
use super::units::Span;
use crate::model::time::Times;

/// How a file that was shrunk for one seed describes itself.
pub(crate) const SHRUNK: &str = "Shrunk from seed";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TimesSpec {
    /// From the last rank's entering a fence to its end, for each doubling of the ranks; `80us` by default.
    fence: Option<Span>,
    /// Each rank leaves a fence up to this much later, for each doubling; `25us` by default.
    fence_skew: Option<Span>,
    /// To look up what a rank has published; `15us` by default.
    lookup: Option<Span>,
    /// From accepting one connection to accepting the next; `5us` by default.
    accept: Option<Span>,
}

impl TimesSpec {
    pub(super) fn compile(self) -> Times {
        let Times { fence, fence_skew, lookup, accept } = Times::MEASURED;
        Times {
            fence: self.fence.map_or(fence, Span::micros),
            fence_skew: self.fence_skew.map_or(fence_skew, Span::micros),
            lookup: self.lookup.map_or(lookup, Span::micros),
            accept: self.accept.map_or(accept, Span::micros),
        }
    }
}

impl From<Times> for TimesSpec {
    fn from(Times { fence, fence_skew, lookup, accept }: Times) -> Self {
        let [fence, fence_skew, lookup, accept] =
            [fence, fence_skew, lookup, accept].map(|it| Some(Span::from_micros(it)));
        Self { fence, fence_skew, lookup, accept }
    }
}

/// A shrunk file fails only at the times that it was found with, so it states them. One that does
/// not is from the first release, in which they were all but free.
pub(super) fn migrate(spec: &mut Spec) {
    let is_shrunk = spec.description.as_ref().is_some_and(|it| it.starts_with(SHRUNK));
    let is_timed = spec.programs.is_empty() && spec.schedule.is_none();
    if is_shrunk && is_timed && spec.times == TimesSpec::default() {
        spec.times = Times::FREE.into();
    }
}
