//! Scenarios as people save and type them.

use crate::folder::{Ended, Folder};

const CLEAN: &str = r#"description = "Réseau d'été"
engine = "fast"
time_limit = "10min"

[protocol]
name = "tcp"
profile = "robust"

[workload]
pattern = "all-to-all"
order = "in-turn"
messages = ["4KiB"]

[[hosts]]
name = "nodé"
count = 2
interfaces = [{ name = "eth0", addrs = ["10.0.0.1/24"], rdma = "roce" }]
routes = [{ to = "default", via = "10.0.0.254" }]

[[faults]]
kind = "firewall"
on = "nodé1/eth0"
action = "reject"
until = "5ms"

[[faults]]
kind = "stranger"
rank = 0
sends = "other-job"
after = { event = "link" }

[chaos]
faults = ["delay"]

[expect]
outcome = ["connected"]
sometimes = "connected"
"#;

fn run(file: impl AsRef<[u8]>) -> Ended {
    Folder::with_job(file).wireup("run job.toml")
}

/// The file with each value in quotes changed, apart from those that hold one of `kept`.
fn with_values(kept: &[&str], change: impl Fn(&str) -> String) -> String {
    let part = |(index, part): (usize, &str)| {
        let is_changed = index % 2 == 1 && !kept.iter().any(|kept| part.contains(kept));
        if is_changed { change(part) } else { part.to_owned() }
    };
    CLEAN.split('"').enumerate().map(part).collect::<Vec<_>>().join("\"")
}

#[test]
fn other_forms_give_the_clean_result() {
    let clean = run(CLEAN).passed();
    assert!(clean.starts_with("Réseau d'été\n"), "{clean}");
    let windows = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
    let own_names = ["é", "eth0", ".254"];
    for form in [
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        [b"# R\xe9seau, in Latin-1\n", CLEAN.as_bytes()].concat(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace('\n', " \t\n  ").into(),
        CLEAN.replace("all-to-all", "all_to_all").into(),
        with_values(&own_names, str::to_uppercase).into(),
        with_values(&own_names, str::to_lowercase).into(),
        with_values(&own_names, |value| format!(" {value} ")).into(),
    ] {
        assert_eq!(run(&form).passed(), clean, "{}", String::from_utf8_lossy(&form));
    }
    assert_eq!(Folder::with_job(CLEAN).wireup("run job.toml --engine Fast").passed(), clean);
}

#[test]
fn other_encodings_are_refused_by_name() {
    let utf16: Vec<u8> = CLEAN.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let marked = format!("\u{feff}{CLEAN}");
    let utf32 = marked.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect();
    for form in [utf16, utf32] {
        run(form).refused(2, "is not UTF-8, or UTF-16 with a byte order mark");
    }
}

#[test]
fn what_cannot_be_read_is_refused_with_its_cause() {
    for (from, to, line, cause) in [
        ("\"tcp\"", "“tcp”", 6, "typographic quotation mark"),
        ("count = 2", "count\u{a0}= 2", 16, "no-break"),
        ("count = 2", "count =\u{a0}2", 16, "no-break"),
        ("count = 2", "\u{a0}\u{a0}count = 2", 16, "no-break"),
        ("[chaos]", "\u{feff}[chaos]", 32, "invisible character (U+FEFF)"),
        ("description", "```toml\ndescription", 1, "Markdown fence"),
        ("count", "Count", 16, "keys are in lower case"),
        ("[workload]", "[Workload]", 9, "keys are in lower case"),
        ("\"nodé\"", "\"nodé \"", 15, "has no space"),
        ("nodé1", "Nodé1", 22, "did you mean `nodé1`"),
        ("nodé1", "node\u{301}1", 22, "an accent is a character of its own"),
        ("1/eth0", "1/ETH0", 22, "did you mean `eth0`"),
        ("5ms", "0,5ms", 24, "\"1.5ms\""),
    ] {
        let ended = run(CLEAN.replace(from, to));
        ended.refused(2, cause);
        ended.refused(2, &format!("job.toml:{line}: "));
    }
}
