//! Small programs under the supervisor. They are built by `cc`, which Rust itself needs.
//!
//! Where the machine forbids what the supervisor needs, the tests say so and pass, unless
//! `WIREUP_MUST_HOST` is set.

#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

mod faults;
mod files;
mod hunting;
mod parity;
mod threads;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use tempfile::TempDir;
use wireup_protocol::job::RunResult;
use wireup_protocol::job::hosted::Hosted;
use wireup_sim::{Protocols, Scenario};

const HOSTS: &str = r#"
[[hosts]]
name = "node"
count = 2
interfaces = [{ name = "eth0", addrs = ["10.0.0.1/24", "fd00::1/64"] }]
"#;

/// A folder for a scenario and its programs.
struct Bench(TempDir);

/// Ends a test where programs cannot be run.
macro_rules! bench {
    ($($program:expr),*) => {
        match $crate::Bench::new(&[$($program),*]) {
            Some(bench) => bench,
            None => return,
        }
    };
}
pub(crate) use bench;

fn protocols() -> Protocols {
    wireup_hosted::hosting(Protocols::new())
}

impl Bench {
    fn new(programs: &[&str]) -> Option<Self> {
        static LACK: OnceLock<Option<String>> = OnceLock::new();
        let try_once = || {
            let result = protocols().with_command(["true"]).parse(HOSTS).unwrap().run(0);
            result.unfinished().map(str::to_owned)
        };
        if let Some(lack) = LACK.get_or_init(try_once) {
            assert!(std::env::var_os("WIREUP_MUST_HOST").is_none(), "{lack}");
            eprintln!("not run: {lack}");
            return None;
        }
        let bench = Self(tempfile::tempdir().unwrap());
        for name in programs {
            let source =
                Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/hosted/{name}.c"));
            let mut cc = Command::new("cc");
            cc.args(["-O1", "-w", "-pthread", "-o"])
                .arg(bench.path(source.file_stem().unwrap()))
                .arg(&source);
            assert!(cc.status().unwrap().success(), "{name} does not build");
        }
        Some(bench)
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn load(&self, text: &str) -> Scenario {
        std::fs::write(self.path("job.toml"), text).unwrap();
        protocols()
            .allow_exec()
            .load(self.path("job.toml"))
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// Two hosts, and a line for the shell of each that has one. `more` goes before them.
    fn scenario(&self, lines: &[&str], more: &str) -> Scenario {
        let program =
            |(host, line)| format!("[[programs]]\nhost = \"node{host}\"\ncommand = '''{line}'''\n");
        let programs: String = lines.iter().enumerate().map(program).collect();
        self.load(&format!("{more}\n{HOSTS}\n{programs}"))
    }

    fn run(&self, line: &str) -> RunResult {
        self.scenario(&[line], "").run(0)
    }
}

fn hosted(result: &RunResult) -> &Hosted {
    result.hosted.as_ref().unwrap_or_else(|| panic!("{:?}", result.unmet))
}

/// All that the first program printed.
fn output(result: &RunResult) -> String {
    let program = &hosted(result).programs[0];
    format!("{}{}", program.stdout, program.stderr)
}
