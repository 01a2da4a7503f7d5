//! The model against what real Open MPI did. `scenarios/recordings/README.md` gives the rules.

mod fixture;

use std::fs;
use std::net::IpAddr;

use serde::Deserialize;
use wireup_protocol::job::{Outcome, RunResult};
use wireup_sim::{Engine, Scenario};

const SEEDS: u64 = 2;
/// No Open MPI connected on these, yet an allowed pair of interfaces works.
const PATH_EXISTS: [&str; 8] = [
    "docker0-plus-two-rails",
    "docker0-same-address",
    "exclude-forgets-lo",
    "firewall-drop-second-rail",
    "link-no-carrier",
    "reject-sender-only-three-rails",
    "two-rails-cables-swapped-strict-rpf",
    "virbr0-same-address",
];
/// Open MPI connected only by ignoring the filter.
const FILTER_IGNORED: &str = "include-cidr-matches-nothing";

#[derive(Deserialize)]
struct Observed {
    runs: Vec<Run>,
}

#[derive(Deserialize)]
struct Run {
    reachable_component: String,
    outcome: Outcome,
    links: Vec<Link>,
    attempts: Vec<Attempt>,
    long_wait: Option<LongWait>,
}

#[derive(Deserialize)]
struct Link {
    a_addr: IpAddr,
    b_addr: IpAddr,
}

#[derive(Deserialize)]
struct Attempt {
    source: String,
    target: String,
}

#[derive(Deserialize)]
struct LongWait {
    outcome: Outcome,
}

impl Run {
    fn profile(&self) -> &'static str {
        match &*self.reachable_component {
            "none" => "ompi-4",
            "netlink" => "ompi-5",
            "weighted" => "ompi-5-weighted",
            other => panic!("no profile has the component {other}"),
        }
    }

    fn check(&self, name: &str, got: &RunResult) {
        let case = format!("{name}, {}, seed {}", got.profile, got.seed);
        let real = self.long_wait.as_ref().map_or(self.outcome, |wait| wait.outcome);
        // 5.x aborts at the SYN time-out, which a short watch does not reach.
        let unwatched = real == Outcome::Hang && self.long_wait.is_none();
        if !(unwatched && self.profile() != "ompi-4" && got.outcome == Outcome::Error) {
            assert_eq!(got.outcome, real, "{case}");
        }
        if real != Outcome::Connected {
            return;
        }
        let links = pairs(got.links.iter().map(|link| [link.a_addr, link.b_addr]));
        let real_links = pairs(self.links.iter().map(|link| [link.a_addr, link.b_addr]));
        if name.starts_with("random-") {
            // The two ends may pair differently, and then later links depend on who dials first.
            let Attempt { source, target } = &self.attempts[0];
            let first = pairs([[source.parse().unwrap(), target.parse().unwrap()]])[0];
            assert_eq!(links.len(), real_links.len(), "{case}");
            assert!(links.contains(&first), "{case}: {links:?} lacks {first:?}");
        } else {
            assert_eq!(links, real_links, "{case}");
        }
    }
}

fn pairs(links: impl IntoIterator<Item = [IpAddr; 2]>) -> Vec<[IpAddr; 2]> {
    let mut pairs: Vec<_> = links.into_iter().map(|[a, b]| [a.min(b), a.max(b)]).collect();
    pairs.sort();
    pairs
}

fn recordings() -> Vec<(String, Scenario, Vec<Run>)> {
    let mut recordings = Vec::new();
    for folder in fixture::sorted_entries(&fixture::scenarios().join("recordings")) {
        if folder.is_dir() {
            let name = folder.file_name().unwrap().to_str().unwrap().to_owned();
            let scenario = fixture::load(&format!("recordings/{name}/scenario"));
            let observed = fs::read(folder.join("observed.json")).unwrap();
            let Observed { runs } = serde_json::from_slice(&observed).unwrap();
            recordings.push((name, scenario, runs));
        }
    }
    assert!(!recordings.is_empty());
    recordings
}

#[test]
fn the_open_mpi_profiles_do_what_open_mpi_did() {
    for (name, scenario, runs) in recordings() {
        assert_eq!(runs.len(), 3, "{name}");
        for run in runs {
            let scenario = scenario.clone().with_profile(run.profile()).unwrap();
            for engine in [Engine::Turmoil, Engine::Fast] {
                let scenario = scenario.clone().with_engine(engine);
                (0..SEEDS).for_each(|seed| run.check(&name, &scenario.run(seed)));
            }
        }
    }
}

#[test]
fn robust_never_hangs_and_connects_wherever_a_path_exists() {
    for (name, scenario, runs) in recordings() {
        let possible =
            PATH_EXISTS.contains(&&*name) || runs.iter().any(|r| r.outcome == Outcome::Connected);
        for result in (0..SEEDS).map(|seed| scenario.run(seed)) {
            assert_eq!((&*result.profile, &*result.violations), ("robust", &[][..]), "{name}");
            if possible && name != FILTER_IGNORED {
                assert_eq!(result.outcome, Outcome::Connected, "{name}: {:?}", result.failures);
            } else {
                assert_ne!(result.outcome, Outcome::Hang, "{name}");
            }
        }
    }
}

#[test]
fn the_table_of_outcomes_matches_its_snapshot() {
    let profiles = ["ompi-4", "ompi-5", "ompi-5-weighted", "robust"];
    let row = |name: &str, [a, b, c, d]: [String; 4]| format!("{name:36}{a:16}{b:16}{c:17}{d}\n");
    let mut table = row("network (links)", profiles.map(str::to_owned));
    for (name, scenario, _) in recordings() {
        let cell = |profile| {
            let result = scenario.clone().with_profile(profile).unwrap().run(0);
            match result.outcome {
                Outcome::Connected => format!("connected ({})", result.link_count),
                outcome => outcome.to_string(),
            }
        };
        table += &row(&name, profiles.map(cell));
    }
    fixture::assert_snapshot("recordings", &table);
}

#[test]
fn text_and_json_captures_give_the_same_hosts_and_results() {
    for (name, from_json, _) in recordings() {
        let copy = tempfile::tempdir().unwrap();
        for file in fixture::sorted_entries(&fixture::scenarios().join("recordings").join(&name)) {
            fs::copy(&file, copy.path().join(file.file_name().unwrap())).unwrap();
        }
        let text = fixture::text(&format!("recordings/{name}/scenario"));
        assert!(text.contains(".addr.json"), "{name}");
        let file = copy.path().join("text.toml");
        fs::write(&file, text.replace(".addr.json", ".addr.txt")).unwrap();
        let from_text = Scenario::load(file).unwrap_or_else(|error| panic!("{error}"));

        for rank in (0..from_json.size()).map(wireup_protocol::Rank) {
            assert_eq!(from_text.host_of(rank), from_json.host_of(rank), "{name}");
        }
        let run = |scenario: Scenario| scenario.with_profile("ompi-4").unwrap().run(0);
        assert_eq!(run(from_text), run(from_json), "{name}");
    }
}
