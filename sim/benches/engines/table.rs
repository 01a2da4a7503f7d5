//! Takes the measurements, and prints them with their ratios.

#![expect(clippy::disallowed_types, reason = "a sweep is timed by the wall clock")]

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use wireup_sim::sweep::{Shard, Sweep};

const ALL: &[&str] = &["fast", "one-fault", "turmoil", "plain-turmoil", "madsim", "bare-queue"];
/// Ranks, idle seconds and engines. A quick run takes the first two, and `million` the last two.
const WORK: &[(u32, u64, &[&str])] = &[
    (8, 0, ALL),
    (8, 30, &["fast", "turmoil", "plain-turmoil", "madsim"]),
    (256, 0, ALL),
    (1024, 0, &["fast", "bare-queue"]),
    (100_000, 0, &["neighbours"]),
    (1_000_000, 0, &["neighbours"]),
];

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    mib: f64,
}

type Figure = fn(&Cost) -> f64;

pub(crate) fn print(part: Option<&str>) {
    let (work, rounds, seeds) = match part {
        Some("quick") => (&WORK[..2], 1, 2_000),
        Some("million") => (&WORK[4..], 1, 0),
        _ => (&WORK[..4], 3, 50_000),
    };
    // It takes minutes to build.
    let (own, madsim) = (std::env::current_exe().unwrap(), part.is_none().then(build_madsim));
    let mut costs = BTreeMap::new();
    println!("| Ranks | Idle | Engine | CPU time | Peak memory |\n| --- | --- | --- | --- | --- |");
    for &(size, idle, engines) in work {
        let engines: Vec<_> =
            engines.iter().filter(|&&it| it != "madsim" || madsim.is_some()).collect();
        // The engines take turns, so that a busy spell of the machine does not fall on one.
        for &&engine in engines.iter().cycle().take(engines.len() * rounds) {
            let cost = take(
                madsim.as_ref().filter(|_| engine == "madsim").unwrap_or(&own),
                engine,
                size,
                idle,
            );
            let best: &mut Cost = costs.entry((engine, size, idle)).or_insert(cost);
            best.seconds = best.seconds.min(cost.seconds);
        }
        for &engine in engines {
            let Cost { seconds, mib } = costs[&(engine, size, idle)];
            println!("| {size} | {idle} s | {engine} | {:.3} ms | {mib:.0} MiB |", seconds * 1e3);
        }
    }

    println!("\n| Comparison | Ratio |\n| --- | --- |");
    let (time, memory): (Figure, Figure) = (|c| c.seconds, |c| c.mib);
    for (what, figure, over, under) in [
        ("8 ranks: plain turmoil / fast", time, ("plain-turmoil", 8, 0), ("fast", 8, 0)),
        ("8 ranks: madsim / fast", time, ("madsim", 8, 0), ("fast", 8, 0)),
        (
            "8 ranks: plain turmoil / turmoil engine",
            time,
            ("plain-turmoil", 8, 0),
            ("turmoil", 8, 0),
        ),
        ("the same with 30 s idle", time, ("plain-turmoil", 8, 30), ("turmoil", 8, 30)),
        ("256 ranks: plain turmoil / fast", time, ("plain-turmoil", 256, 0), ("fast", 256, 0)),
        ("the same in memory", memory, ("plain-turmoil", 256, 0), ("fast", 256, 0)),
        ("256 ranks: madsim / fast", time, ("madsim", 256, 0), ("fast", 256, 0)),
        ("1,024 ranks: fast / bare queue", time, ("fast", 1024, 0), ("bare-queue", 1024, 0)),
        ("8 ranks: one fault / none", time, ("one-fault", 8, 0), ("fast", 8, 0)),
        ("256 ranks: one fault / none", time, ("one-fault", 256, 0), ("fast", 256, 0)),
        (
            "1,000,000 / 100,000 ranks",
            time,
            ("neighbours", 1_000_000, 0),
            ("neighbours", 100_000, 0),
        ),
    ] {
        if let Some((over, under)) = costs.get(&over).zip(costs.get(&under)) {
            println!("| {what} | {:.2} |", figure(over) / figure(under));
        }
    }
    if seeds == 0 {
        return;
    }
    let turns = (0..rounds).map(|_| [1, 2].map(|jobs| sweep_seconds(jobs, seeds)));
    let [one, two] =
        turns.fold([f64::MAX; 2], |best, turn| [0, 1].map(|at| best[at].min(turn[at])));
    println!("| sweep, wall time: 1 job / 2 jobs | {:.2} |", one / two);
}

fn take(program: &Path, engine: &str, size: u32, idle: u64) -> Cost {
    let args = [engine, &size.to_string(), &idle.to_string()];
    let output = Command::new(program).args(args).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{engine} failed at {size} ranks");
    let text = String::from_utf8(output.stdout).unwrap();
    let figures: Vec<f64> = text.split_whitespace().map(|word| word.parse().unwrap()).collect();
    Cost { seconds: figures[0], mib: figures[1] / 1024.0 }
}

fn sweep_seconds(jobs: usize, seeds: u64) -> f64 {
    let scenarios = vec![("mesh".to_owned(), crate::mesh("fast", 8, 0, ""))];
    let sweep = Sweep::new(scenarios, 0..seeds, Shard::WHOLE);
    let start = Instant::now();
    let progress = sweep.jobs(NonZeroUsize::new(jobs).unwrap()).run(|_| ControlFlow::Continue(()));
    assert_eq!(progress.runs(), seeds);
    start.elapsed().as_secs_f64()
}

/// madsim replaces libc's clock and randomness in the whole process, so it is a package apart.
fn build_madsim() -> PathBuf {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("madsim");
    let (profile, folder) =
        if cfg!(debug_assertions) { ("dev", "debug") } else { ("release", "release") };
    let status = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--locked", "--examples", "--profile", profile, "--target-dir"])
        .arg(&target)
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/madsim"))
        .env("RUSTFLAGS", "--cfg madsim")
        .status();
    assert!(status.unwrap().success(), "madsim did not build");
    target.join(folder).join("examples/mesh-on-madsim")
}
