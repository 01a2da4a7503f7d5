//! Protocols that are registered as Rust types.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use wireup_protocol::job::{Outcome, RunResult};
use wireup_protocol::{Boot, Input, Invariant, Node, Out, Output, Rank};
use wireup_sim::{AnyNode, Engine, Protocol, Protocols, Scenario};

use crate::TWO_HOSTS;

/// Each rank leads for a while, one after another, unless `hold_us` makes two overlap.
#[derive(Clone, Hash)]
struct Relay {
    hold: Duration,
    leads: bool,
    profile: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
enum Timer {
    Lead { term: u32 },
    Yield,
}

#[derive(Deserialize)]
struct Settings {
    hold_us: u64,
    #[serde(default)]
    #[expect(dead_code, reason = "it is there to be misspelt and dropped")]
    labels: BTreeMap<String, BTreeMap<String, u8>>,
}

impl Node for Relay {
    type Config = Self;
    type Timer = Timer;

    fn start(config: &Self, boot: &Boot, out: &mut Out<Timer>) -> Self {
        let term = boot.rank.0;
        out.set_timer(Timer::Lead { term }, Duration::from_micros(100) * term);
        config.clone()
    }

    fn handle(&mut self, input: Input<Timer>, out: &mut Out<Timer>) {
        match input {
            Input::Fired(Timer::Lead { .. }) => {
                assert!(self.profile != "panicky", "the planted bug");
                self.leads = true;
                out.set_timer(Timer::Yield, self.hold);
            }
            Input::Fired(Timer::Yield) => {
                self.leads = self.profile == "stubborn";
                out.ready();
            }
            Input::Audit { .. } if self.profile == "guilty" => out.violation("confessed", "late"),
            _ => {}
        }
    }

    fn invariants() -> Vec<Invariant<Self>> {
        fn at_most(most: usize, nodes: &BTreeMap<Rank, &Relay>) -> Result<(), (Rank, String)> {
            let extra = nodes.iter().filter(|(_, node)| node.leads).nth(most);
            extra.map_or(Ok(()), |(&rank, _)| Err((rank, "it leads".to_owned())))
        }
        vec![
            Invariant::always("one-leader", |nodes| at_most(1, nodes)),
            Invariant::at_end("all-yield", |nodes| at_most(0, nodes)),
        ]
    }
}

fn protocols() -> Protocols {
    let relay = Protocol::checkable::<Relay>("relay", |setup| match setup.settings()? {
        Settings { hold_us: 0, .. } => Err(setup.refuse("hold_us", "a leader needs some time")),
        Settings { hold_us, .. } => {
            let (hold, profile) = (Duration::from_micros(hold_us), setup.profile().to_owned());
            Ok(Relay { hold, leads: false, profile })
        }
    });
    let profiles = ["fair", "stubborn", "guilty", "panicky"];
    let fixed = |_: &wireup_sim::Setup| {
        Ok(Relay { hold: Duration::ZERO, leads: false, profile: String::new() })
    };
    Protocols::new()
        .with(profiles.into_iter().fold(relay, |relay, name| relay.profile(name, "")))
        .with(Protocol::new::<Relay>("plain", fixed))
}

fn text(protocol: &str) -> String {
    format!(
        "[protocol]\n{protocol}\n[workload]\npattern = \"pairs\"\npairs = []\n[expect]\nlinks = 0\n{TWO_HOSTS}"
    )
}

fn relay(profile: &str, hold_us: u32) -> Scenario {
    let table = format!("name = \"Relay\"\nprofile = \"{profile}\"\nsettings.hold_us = {hold_us}");
    protocols().parse(&text(&table)).unwrap()
}

fn violations(result: &RunResult) -> Vec<String> {
    result.violations.iter().map(|found| format!("{}: {}", found.name, found.detail)).collect()
}

#[test]
fn results_carry_the_registered_names() {
    let result = relay("FAIR", 50).run(0);
    assert_eq!((&*result.protocol, &*result.profile, result.passed), ("relay", "fair", true));
    let plain = protocols().parse(&text("name = \"plain\"")).unwrap();
    assert_eq!(plain.profile().name, "default");
    assert_eq!(relay("fair", 50).with_profile("guilty").unwrap().run(0).profile, "guilty");
}

#[test]
fn invariants_are_tested_when_they_say_and_reported_once() {
    for engine in [Engine::Turmoil, Engine::Fast] {
        let found =
            |profile, hold_us| violations(&relay(profile, hold_us).with_engine(engine).run(0));
        assert_eq!(found("fair", 150), ["one-leader: rank 1: it leads"]);
        assert_eq!(
            found("stubborn", 50),
            ["all-yield: rank 0: it leads", "one-leader: rank 1: it leads"]
        );
        assert_eq!(found("guilty", 50), ["confessed: rank 0: late", "confessed: rank 1: late"]);
    }
}

#[test]
fn mistakes_in_the_protocol_table_name_their_line() {
    let refusals = [
        "name = \"relai\"",
        "name = \"relay\"\nprofile = \"fare\"",
        "name = \"relay\"\n[protocol.settings]\nhold_ms = 1",
        "name = \"relay\"\n[protocol.settings]\nhold_us = \"1\"",
        "name = \"relay\"\n[protocol.settings]\nhold_us = 0",
        "name = \"relay\"\n[protocol.settings]\nhold_us = nan",
        "name = \"relay\"\n[protocol.settings]\nhold_us = 1\n[protocol.settings.labels.a]\nb = 300",
        "name = \"relay\"",
        "name = \"plain\"\nsettings.hold_us = 1",
        "name = \"tcp\"\nsettings.hold_us = 1",
        "name = \"tcp\"\npatience = \"1s\"",
        "profile = \"robust\"",
    ]
    .map(|table| protocols().parse(&text(table)).unwrap_err().to_string());
    insta::assert_snapshot!(refusals.join("\n"), @r#"
    line 2: unknown protocol `relai`
      2 | name = "relai"
      help: did you mean `relay`? The choices are tcp, cts, psm, stack, relay, plain
    line 3: unknown profile `fare`
      3 | profile = "fare"
      help: did you mean `fair`? The choices are fair, stubborn, guilty, panicky
    line 4: unknown key `hold_ms`
      4 | hold_ms = 1
      help: did you mean `hold_us`? The choices are hold_us, labels
    line 4: invalid type: string "1", expected u64
      4 | hold_us = "1"
    line 4: a leader needs some time
      4 | hold_us = 0
    line 4: `hold_us` holds nan
      4 | hold_us = nan
      help: give a number
    line 6: invalid value: integer `300`, expected u8
      6 | b = 300
    line 1: missing field `hold_us`
      1 | [protocol]
      help: see [protocol.settings]
    line 3: [protocol.settings] has no effect on this protocol
      3 | settings.hold_us = 1
      help: leave it out
    line 3: [protocol.settings] has no effect on this protocol
      3 | settings.hold_us = 1
      help: leave it out
    line 3: `patience` has no effect without a `command`
      3 | patience = "1s"
      help: leave it out
    line 1: the key `name` is missing
      1 | [protocol]
      help: add it to this table, or a `command`
    "#);
}

#[test]
fn a_shrunk_file_keeps_only_the_settings_that_matter() {
    let table = "name = \"relay\"\nsettings = { hold_us = 150, labels.\"a b\".c = 1 }";
    let scenario = protocols().parse(&text(table).replace("count = 2", "count = 5")).unwrap();
    let written = scenario.to_toml();
    assert_eq!(protocols().parse(&written).unwrap().to_toml(), written);

    let shrunk = scenario.shrink(0).unwrap().scenario.to_toml();
    assert!(shrunk.contains("hold_us = 150") && !shrunk.contains("labels"), "{shrunk}");
    let again = protocols().parse(&shrunk).unwrap();
    assert_eq!((again.size(), &*again.run(again.seed()).violations[0].name), (2, "one-leader"));
    assert!(Scenario::parse(&shrunk).is_err());
}

#[test]
fn a_panic_is_a_finding_under_the_erased_node_too() {
    assert_eq!(relay("panicky", 50).run(0).outcome, Outcome::Error);
    let job = protocols().parse_job(&relay("panicky", 50).to_toml()).unwrap();
    let host = wireup_protocol::host::Host::new("node", Vec::new());
    let (boot, mut out) =
        (Boot::new(Rank(1), 2, wireup_protocol::Shared::new(host)), Out::default());
    let mut node = AnyNode::start(&job.config(), &boot, &mut out);
    let Some(Output::SetTimer { timer, .. }) = out.outputs().pop() else { panic!("no timer") };
    let recorded = serde_json::to_string(&timer).unwrap();
    assert_eq!(recorded, r#"{"Lead":{"term":1}}"#);
    node.handle(Input::Fired(serde_json::from_str(&recorded).unwrap()), &mut out);
    let [Output::Cause { .. }, Output::Violation { name, detail }, Output::Failed { .. }] =
        &out.outputs()[..]
    else {
        panic!("{out:?}")
    };
    assert!(name == "panic" && detail.contains("the planted bug"));
}
