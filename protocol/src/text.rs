//! Wording that messages share.

use std::fmt::Display;
use std::time::Duration;

/// A sentence that points from a misspelt word to the nearest of `known`, and lists them if few.
pub fn suggest<S: AsRef<str>>(word: &str, known: impl IntoIterator<Item = S>) -> String {
    const WORTH_LISTING: usize = 16;
    let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
    let word: String = word.to_lowercase().chars().take(100).collect();
    let likeness = |name: &&String| strsim::jaro_winkler(&word, &name.to_lowercase());
    let nearest = known.iter().rev().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match nearest {
        None => "there is nothing to choose from".to_owned(),
        Some(nearest) if known.len() == 1 || known.len() > WORTH_LISTING => {
            format!("did you mean `{nearest}`?")
        }
        Some(nearest) => format!("did you mean `{nearest}`? The choices are {}", list(&known)),
    }
}

/// The items with commas between them.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The first few items of a list that may be long, and how many more there are.
pub fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 4;
    let mut items = items.into_iter();
    let shown = list(items.by_ref().take(SHOWN));
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// A number and a noun that takes an s in the plural.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// A file's name as a suggested command must spell it, so that it is not taken for a flag.
pub fn file_argument(name: &str) -> String {
    if name.starts_with('-') { format!("./{name}") } else { name.to_owned() }
}

/// A duration to about three digits, in the unit that suits it.
pub fn duration(duration: Duration) -> String {
    let nanos = duration.as_nanos() as f64;
    let units = [(1e9, "s"), (1e6, "ms"), (1e3, "us")];
    let (scale, unit) = units.into_iter().find(|(scale, _)| nanos >= *scale).unwrap_or((1.0, "ns"));
    let value = nanos / scale;
    let precision = if value >= 100.0 {
        1.0
    } else if value >= 10.0 {
        10.0
    } else {
        100.0
    };
    format!("{} {unit}", (value * precision).round() / precision)
}

/// A size in the largest binary unit that divides it, as scenario files write it.
pub fn size(bytes: u64) -> String {
    let units = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    let fits = |(scale, _): &(u64, &str)| bytes > 0 && bytes.is_multiple_of(*scale);
    let (scale, unit) = units.into_iter().find(fits).unwrap_or((1, "B"));
    format!("{}{unit}", bytes / scale)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_naturally() {
        assert_eq!(duration(Duration::from_nanos(41_000)), "41 us");
        assert_eq!(duration(Duration::from_nanos(1_234_567)), "1.23 ms");
        assert_eq!(duration(Duration::from_secs(131)), "131 s");
        assert_eq!([size(0), size(8), size(1025), size(1 << 20)], ["0B", "8B", "1025B", "1MiB"]);
        assert_eq!([count(1, "link"), count(0, "link")], ["1 link", "0 links"]);
    }

    #[test]
    fn the_nearest_word_is_suggested() {
        assert!(suggest("Latncy", ["jitter", "latency"]).starts_with("did you mean `latency`?"));
    }
}
