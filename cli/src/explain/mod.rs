//! `wireup explain`.

mod confirmation;
mod logs;
mod summary;

use std::env;
use std::ffi::OsString;
use std::net::IpAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use clap::Args;
use serde::Serialize;
use wireup_protocol::builtin::{advisors, stacks};
use wireup_protocol::text::{file_argument, list};
use wireup_sim::explain::{Answer, Explanation, Launch, LogsAlone, Question};

use wireup_sim::{Engine, Scenario};

pub(crate) use self::summary::Advice;
use crate::exit::Failure;
use crate::output::{print, print_json, write_file};
use crate::overwrite::{Kind, Overwrite};

#[derive(Args)]
#[command(after_help = "\
Examples:
  wireup explain hosts --mca btl_tcp_if_exclude lo,docker0
  wireup explain hosts -- mpirun -np 8 -H node0:4,node1:4 ./app
  wireup explain hosts -- torchrun --nnodes 2 --master-addr node0 train.py
  wireup explain hosts slurm-1234.out
  pdsh -w 'node[0-3]' 'ip addr; ip route' | wireup explain -

Exit status: 0 the job connects, 1 it would fail, 2 bad input, 4 cannot tell.")]
pub(crate) struct ExplainArgs {
    /// A folder of captures, files of saved `ip` or `ifconfig` output, a job's log, - for stdin, or a scenario
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The job's mpirun, srun or torchrun command, which gives its hosts, ranks and settings
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
    /// An MCA parameter, as for mpirun
    #[arg(long, num_args = 2, value_names = ["KEY", "VALUE"])]
    mca: Vec<String>,
    /// A file of MCA parameters, such as mca-params.conf
    #[arg(long, value_name = "FILE")]
    mca_file: Vec<PathBuf>,
    /// An environment variable of the ranks, on every host
    #[arg(long, value_name = "KEY=VALUE", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Read neither this shell's variables nor ~/.openmpi/mca-params.conf
    #[arg(long)]
    ignore_environment: bool,
    #[arg(long, value_name = "NAME", value_delimiter = ',', help = profile_help())]
    profile: Vec<String>,
    /// The job's ranks on each host [default: 1]
    #[arg(long, value_name = "N")]
    ranks_per_host: Option<NonZeroU32>,
    /// The job's ranks in all, if it has more hosts than were captured
    #[arg(long, value_name = "N")]
    ranks: Option<NonZeroU32>,
    /// Where mpirun runs [default: the job's first host]
    #[arg(long, value_name = "HOST")]
    mpirun_on: Option<String>,
    /// The ranks are started directly, as by srun
    #[arg(long, conflicts_with_all = ["mpirun_on", "command"])]
    no_mpirun: bool,
    /// Also run the installed software on the captured network, with and without the fix
    #[arg(long)]
    confirm: bool,
    /// Save the inferred scenario, for `wireup run` and `wireup real`
    #[arg(long, value_name = "OUT.toml")]
    out: Option<PathBuf>,
    #[command(flatten)]
    overwrite: Overwrite,
    /// Use this engine [default: fast]
    #[arg(long, value_name = "NAME")]
    engine: Option<Engine>,
    /// Print one JSON object instead of a summary
    #[arg(long)]
    json: bool,
}

fn variable(word: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        word.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write it as KEY=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

fn profile_help() -> String {
    let versions =
        advisors().flat_map(|it| it.versions()).chain(stacks().flat_map(|it| it.versions()));
    format!(
        "{} or all [default: as the command, settings or log suggest, and else Open MPI's]",
        list(versions.map(|it| it.profile))
    )
}

#[derive(Serialize)]
struct Printed<'a> {
    #[serde(flatten)]
    explanation: &'a Explanation,
    /// The command that would show the same on the real network.
    confirm: &'a str,
}

pub(crate) fn explain(args: &ExplainArgs, changes: &[wireup_sim::Change]) -> Result<bool, Failure> {
    let is_scenario =
        |path: &PathBuf| path.extension().is_some_and(|it| it.eq_ignore_ascii_case("toml"));
    if !changes.is_empty() && !args.paths.iter().any(is_scenario) {
        return Err(Failure::bad_input(
            "--set changes a scenario; `--out FILE` makes one of captures",
        ));
    }
    let mut question = args.question();
    question.changes = changes.to_vec();
    let explanation = match question.answer()? {
        Answer::Explained(explanation) => explanation,
        Answer::LogsAlone(alone) => return tell_logs(args, &alone),
    };
    let inputs = args.paths.iter().chain(explanation.files());
    args.overwrite.check(inputs, Kind::Scenario, args.out.as_ref())?;
    if let Some(out) = &args.out {
        write_file(out, |file| file.write_all(explanation.scenario().to_toml().as_bytes()))?;
    }
    let confirm =
        real_command(&explanation, args.out.as_deref().unwrap_or(Path::new("cluster.toml")));
    if args.json {
        print_json(&Printed { explanation: &explanation, confirm: &confirm })?;
    } else {
        print(&summary::summary(&explanation, &confirm, args.out.is_some()))?;
    }
    if let Some(why) = &explanation.not_confirmed {
        return Err(Failure::environment(format!("cannot confirm: {why}")));
    }
    if explanation.is_unknown() { Err(Failure::cannot_tell()) } else { Ok(explanation.passed) }
}

/// What `explain` says of the scenario in a file, if it knows that protocol and profile to fail there.
pub(crate) fn advice(
    file: &Path,
    scenario: &Scenario,
    changes: &[wireup_sim::Change],
) -> Option<Advice> {
    let profile = scenario.profile();
    let mut question = Question::default();
    question.paths.push(file.to_owned());
    question.profiles.push(profile.name.to_owned());
    question.changes = changes.to_vec();
    let explanation = question.explain().ok().filter(|it| it.scenario().profile() == profile)?;
    let verdict = explanation.profiles.get(profile.name)?;
    (!verdict.connects() && !explanation.is_unknown()).then(|| Advice::new(&explanation, verdict))
}

fn tell_logs(args: &ExplainArgs, alone: &LogsAlone) -> Result<bool, Failure> {
    if args.out.is_some() || args.confirm {
        let flag = if args.confirm { "--confirm" } else { "--out" };
        return Err(Failure::bad_input(format!("{flag} needs captures, and there is only a log")));
    }
    if args.json {
        print_json(alone)?;
    } else {
        print(&logs::summary(alone))?;
    }
    if alone.shows_failure() || alone.passed {
        Ok(alone.passed)
    } else {
        Err(Failure::cannot_tell())
    }
}

/// The program's arguments, with mpirun's `-mca` spelt as clap needs it.
pub(crate) fn arguments() -> Vec<OsString> {
    let mut words: Vec<OsString> = env::args_os().collect();
    let own =
        words.iter_mut().skip_while(|word| *word != "explain").take_while(|word| *word != "--");
    own.filter(|word| *word == "-mca").for_each(|word| *word = "--mca".into());
    words
}

impl ExplainArgs {
    fn question(&self) -> Question {
        let mut question = Question::default();
        let stdin = |path: &PathBuf| {
            if path == Path::new("-") { "/dev/stdin".into() } else { path.clone() }
        };
        question.paths = self.paths.iter().map(stdin).collect();
        question.mca = self.mca.chunks(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect();
        question.mca_files.clone_from(&self.mca_file);
        question.env.clone_from(&self.env);
        if !self.ignore_environment {
            let text = |text: OsString| text.to_string_lossy().into_owned();
            question.environment =
                env::vars_os().map(|(name, value)| (text(name), text(value))).collect();
            question.home = env::home_dir();
        }
        question.profiles.clone_from(&self.profile);
        question.command.clone_from(&self.command);
        question.confirm = self.confirm.then(|| crate::protocols::known().clone());
        question.engine = self.engine;
        question.ranks = self.ranks;
        question.ranks_per_host = self.ranks_per_host;
        question.launch = match &self.mpirun_on {
            Some(host) => Launch::From(host.clone()),
            None if self.no_mpirun => Launch::Direct,
            None => Launch::FromFirstHost,
        };
        question
    }
}

fn real_command(explanation: &Explanation, file: &Path) -> String {
    let quoted = |word: &str| shlex::try_quote(word).map(String::from).unwrap_or_default();
    let profile = explanation.scenario().profile().name;
    // Slurm's names for nodes have no domain.
    let node = |host: &String| match host.split_once('.') {
        Some((short, _)) if host.parse::<IpAddr>().is_err() => quoted(short),
        _ => quoted(host),
    };
    let mut hosts = explanation.profiles[profile].between.each_ref().map(node).to_vec();
    hosts.dedup();
    let nodes = if explanation.has_real_names() {
        format!(" --nodelist={}", hosts.join(","))
    } else {
        String::new()
    };
    let has_faults = wireup_sim::JobFile::load(file).is_ok_and(|job| job.requires_faults());
    let faults = if has_faults { " --without-faults" } else { "" };
    format!(
        "srun -N {} -n 2{nodes} wireup real {} --profile {profile}{faults}",
        hosts.len(),
        quoted(&file_argument(&file.to_string_lossy()))
    )
}
