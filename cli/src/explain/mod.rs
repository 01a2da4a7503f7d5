//! `wireup explain`.

mod summary;

use std::env;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use clap::Args;
use serde::Serialize;
use wireup_protocol::text::file_argument;
use wireup_sim::Engine;
use wireup_sim::explain::{Explanation, Question};

use crate::exit::Failure;
use crate::output::{must_spare, print, print_json, write_file};

#[derive(Args)]
#[command(after_help = "\
Examples:
  wireup explain hosts --mca btl_tcp_if_exclude lo,docker0
  pdsh -w 'node[0-3]' 'ip addr; ip route' | wireup explain -

Exit status: 0 the job connects, 1 it would fail, 2 bad input.")]
pub(crate) struct ExplainArgs {
    /// A folder of captures, files of saved `ip` or `ifconfig` output, - for stdin, or a scenario
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// An MCA parameter, as for mpirun
    #[arg(long, num_args = 2, value_names = ["KEY", "VALUE"])]
    mca: Vec<String>,
    /// A file of MCA parameters, such as mca-params.conf
    #[arg(long, value_name = "FILE")]
    mca_file: Vec<PathBuf>,
    /// Read neither OMPI_MCA_* nor ~/.openmpi/mca-params.conf
    #[arg(long)]
    ignore_environment: bool,
    /// ompi-1, ompi-2, ompi-4, ompi-5, ompi-5-weighted or all [default: the last three]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    profile: Vec<String>,
    /// The job's ranks on each host, to check the hosts' limits [default: 1]
    #[arg(long, value_name = "N")]
    ranks_per_host: Option<NonZeroU32>,
    /// The job's ranks in all, if it has more hosts than were captured
    #[arg(long, value_name = "N")]
    ranks: Option<NonZeroU32>,
    /// Save the inferred scenario, for `wireup run` and `wireup real`
    #[arg(long, value_name = "OUT.toml")]
    out: Option<PathBuf>,
    /// Use this engine [default: fast]
    #[arg(long, value_name = "NAME")]
    engine: Option<Engine>,
    /// Print one JSON object instead of a summary
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Printed<'a> {
    #[serde(flatten)]
    explanation: &'a Explanation,
    /// The command that would show the same on the real network.
    confirm: &'a str,
}

pub(crate) fn explain(args: &ExplainArgs) -> Result<bool, Failure> {
    let explanation = args.question().explain()?;
    let inputs = args.paths.iter().chain(&args.mca_file).chain(explanation.scenario().files());
    must_spare(inputs, "--out", args.out.as_ref())?;
    if let Some(out) = &args.out {
        write_file(out, |file| file.write_all(explanation.scenario().to_toml().as_bytes()))?;
    }
    let confirm =
        confirmation(&explanation, args.out.as_deref().unwrap_or(Path::new("cluster.toml")));
    if args.json {
        print_json(&Printed { explanation: &explanation, confirm: &confirm })?;
    } else {
        print(&summary::summary(&explanation, &confirm, args.out.is_some()))?;
    }
    Ok(explanation.passed)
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
        if !self.ignore_environment {
            let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
            question.environment =
                env::vars_os().map(|(name, value)| (text(name), text(value))).collect();
            question.home = env::home_dir();
        }
        question.profiles.clone_from(&self.profile);
        (question.engine, question.ranks, question.ranks_per_host) =
            (self.engine, self.ranks, self.ranks_per_host);
        question
    }
}

fn confirmation(explanation: &Explanation, file: &Path) -> String {
    let quoted = |word: &str| shlex::try_quote(word).map(String::from).unwrap_or_default();
    let profile = explanation.scenario().profile().name;
    let mut hosts =
        explanation.profiles[profile].between.each_ref().map(|host| quoted(host)).to_vec();
    hosts.dedup();
    let is_task = |host: &str| host.strip_prefix("task").is_some_and(|n| n.parse::<u32>().is_ok());
    let is_made_up = hosts.iter().any(|host| is_task(host) || host.ends_with("-peer"));
    let nodes = if is_made_up { String::new() } else { format!(" --nodelist={}", hosts.join(",")) };
    format!(
        "srun -N {} -n 2{nodes} wireup real {} --profile {profile}",
        hosts.len(),
        quoted(&file_argument(&file.to_string_lossy()))
    )
}
