//! `wireup list`.

use clap::{Args, ValueEnum};
use serde::Serialize;
use wireup_protocol::text;
use wireup_sim::FaultKind;

use crate::exit::Failure;
use crate::output::{print, print_json};
use crate::protocols;

#[derive(Args)]
#[command(after_help = "Examples:\n  wireup list\n  wireup list faults --json")]
pub(crate) struct ListArgs {
    /// Show only these
    only: Option<Topic>,
    /// Print one JSON object instead of tables
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Topic {
    #[value(alias = "profiles")]
    Protocols,
    Faults,
}

#[derive(Serialize)]
struct Listing {
    format: u32,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    protocols: Vec<Protocol>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    faults: Vec<FaultKind>,
}

#[derive(Serialize)]
struct Protocol {
    name: &'static str,
    /// The first is the default.
    profiles: Vec<Profile>,
}

#[derive(Serialize)]
struct Profile {
    name: &'static str,
    summary: &'static str,
}

pub(crate) fn list(args: &ListArgs) -> Result<bool, Failure> {
    let shows = |topic| args.only.is_none_or(|only| only == topic);
    let listing = Listing {
        format: 1,
        protocols: if shows(Topic::Protocols) { known_protocols() } else { Vec::new() },
        faults: FaultKind::all().filter(|_| shows(Topic::Faults)).collect(),
    };
    if args.json { print_json(&listing) } else { print(&listing.text()) }.map(|()| true)
}

fn known_protocols() -> Vec<Protocol> {
    let all: Vec<_> = protocols::known().profiles().collect();
    all.chunk_by(|a, b| a.0.protocol == b.0.protocol)
        .map(|own| Protocol {
            name: own[0].0.protocol,
            profiles: own.iter().map(|&(id, summary)| Profile { name: id.name, summary }).collect(),
        })
        .collect()
}

impl Listing {
    fn text(&self) -> String {
        let profiles = self.protocols.iter().flat_map(|protocol| {
            protocol.profiles.iter().enumerate().map(|(index, profile)| {
                let (name, mark) =
                    if index == 0 { (protocol.name, " (default)") } else { ("", "") };
                [name.to_owned(), format!("{}{mark}", profile.name), profile.summary.to_owned()]
            })
        });
        let faults = self
            .faults
            .iter()
            .map(|kind| [kind.name.to_owned(), text::list(kind.keys), kind.summary.to_owned()]);
        let tables = [
            table(["Protocol", "Profile", "What it is"], profiles.collect()),
            table(["Fault", "Keys, besides at and after", "What happens"], faults.collect()),
        ];
        tables.into_iter().flatten().collect::<Vec<_>>().join("\n")
    }
}

/// None if it has no rows.
fn table(head: [&str; 3], mut rows: Vec<[String; 3]>) -> Option<String> {
    rows.first()?;
    rows.insert(0, head.map(str::to_owned));
    let [first, second] =
        [0, 1].map(|column| rows.iter().map(|row| row[column].chars().count()).fold(0, usize::max));
    let line = |[a, b, c]: &[String; 3]| {
        format!("{a:first$}  {b:second$}  {c}").trim_end().to_owned() + "\n"
    };
    Some(rows.iter().map(line).collect())
}
