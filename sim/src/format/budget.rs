//! `[expect.budget]`: the most that a run may cost.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use wireup_protocol::job::CONNECT_NS;

use super::units::{parse_duration, parse_total_size};

#[derive(Clone, Debug, Default, PartialEq, Serialize, JsonSchema)]
pub(crate) struct BudgetSpec(
    #[schemars(with = "BTreeMap<String, Amount>")] pub(crate) BTreeMap<String, u64>,
);

/// A whole number, or a time or a size with its unit.
#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a whole number, or a time or a size such as \"2ms\" or \"1MiB\"")]
enum Amount {
    Plain(u64),
    WithUnit(String),
}

impl<'de> Deserialize<'de> for BudgetSpec {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let entry = |(cost, amount): (String, Amount)| {
            let most = match amount {
                // TOML's writer takes no more, and no cost comes near it.
                Amount::Plain(most) => most.min(i64::MAX as u64),
                Amount::WithUnit(text) if cost == CONNECT_NS => {
                    parse_duration(&text)?.as_nanos() as u64
                }
                Amount::WithUnit(text) if cost.ends_with("bytes") => parse_total_size(&text)?,
                Amount::WithUnit(_) => {
                    return Err(format!("`{cost}` is a count; write a number without quotes"));
                }
            };
            Ok((cost, most))
        };
        let all: Result<_, String> = BTreeMap::deserialize(from)?.into_iter().map(entry).collect();
        all.map(Self).map_err(de::Error::custom)
    }
}
