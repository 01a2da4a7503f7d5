//! Reading the name of an enum's variant as people type it: in any letter case, with `_` for `-`, and
//! with spaces around it.

use serde::de::value::StrDeserializer;
use serde::{Deserialize, Deserializer, de};
use strum::VariantNames;
use wireup_protocol::text::suggest;

/// For `#[serde(deserialize_with)]`, like the others here.
pub(super) fn one<'de, D: Deserializer<'de>, T: Deserialize<'de> + VariantNames>(
    from: D,
) -> Result<T, D::Error> {
    AnyCase::deserialize(from).map(|read| read.0)
}

pub(super) fn optional<'de, D: Deserializer<'de>, T: Deserialize<'de> + VariantNames>(
    from: D,
) -> Result<Option<T>, D::Error> {
    one(from).map(Some)
}

pub(super) fn optional_list<'de, D: Deserializer<'de>, T: Deserialize<'de> + VariantNames>(
    from: D,
) -> Result<Option<Vec<T>>, D::Error> {
    Vec::deserialize(from).map(|list| Some(unwrapped(list)))
}

pub(super) fn one_or_many<'de, D: Deserializer<'de>, T: Deserialize<'de> + VariantNames>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    super::spec::one_or_many(from).map(unwrapped)
}

fn unwrapped<T>(list: Vec<AnyCase<T>>) -> Vec<T> {
    list.into_iter().map(|read| read.0).collect()
}

struct AnyCase<T>(T);

impl<'de, T: Deserialize<'de> + VariantNames> Deserialize<'de> for AnyCase<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let given = String::deserialize(from)?;
        let tidy = given.trim().replace('_', "-");
        let known = T::VARIANTS.iter().find(|name| name.eq_ignore_ascii_case(&tidy));
        // A name that is not listed may still be an alias.
        let name = StrDeserializer::<de::value::Error>::new(known.unwrap_or(&&*given));
        T::deserialize(name).map(Self).map_err(|_| {
            de::Error::custom(format!("unknown value `{given}`; {}", suggest(&given, T::VARIANTS)))
        })
    }
}
