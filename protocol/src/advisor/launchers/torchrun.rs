//! `torchrun`, with the options of `torch/distributed/run.py`.

use super::{PYTORCH, count, flags, program};
use crate::advisor::{Command, Finding, Problem};

const WITHOUT_VALUE: [&str; 8] =
    ["standalone", "m", "module", "no-python", "run-path", "use-env", "virtual-local-rank", ""];
/// What a rendezvous endpoint without a port gets, under `c10d`.
const RENDEZVOUS_PORT: &str = "29400";

pub(super) fn options(words: &[String]) -> Option<&[String]> {
    let modules = ["torch.distributed.run", "torch.distributed.launch"];
    match program(words)? {
        "torchrun" => Some(&words[1..]),
        name if name.starts_with("python") => {
            let at = words.windows(2).position(|it| it[0] == "-m" && modules.contains(&&*it[1]))?;
            Some(&words[at + 2..])
        }
        _ => None,
    }
}

pub(super) fn read(options: &[String]) -> Result<Command, Problem> {
    let (flags, _) = flags(options, |name| usize::from(!WITHOUT_VALUE.contains(&name)))?;
    let given = |name: &str| flags.iter().rfind(|flag| flag.0 == name);
    let value = |name: &str| given(name).and_then(|flag| flag.1.first().copied());
    let mut command = Command { framework: Some(PYTORCH), ..Command::default() };
    // An elastic job gives its least and its most.
    let hosts =
        count(value("nnodes").and_then(|it| it.rsplit(':').next()).unwrap_or("1"), "nodes")?;
    let each = match value("nproc-per-node").unwrap_or("1") {
        word @ ("gpu" | "xpu" | "cpu" | "auto") => {
            let text = format!("--nproc-per-node {word} comes to 2 ranks or more.");
            command.findings.push(Finding::Assumption(text));
            2
        }
        number => count(number, "ranks")?,
    };
    command.ranks_per_host = Some(each);
    command.ranks = Some(hosts.saturating_mul(each));

    // It passes over MASTER_ADDR and MASTER_PORT, and sets them anew for its ranks.
    let usual =
        (value("master-addr").unwrap_or("127.0.0.1"), value("master-port").unwrap_or("29500"));
    let (address, port) = match value("rdzv-endpoint") {
        _ if given("standalone").is_some() => ("localhost", RENDEZVOUS_PORT),
        Some(endpoint) => split(endpoint),
        None => usual,
    };
    if value("rdzv-backend").is_some_and(|backend| backend != "static") && hosts > 1 {
        command.findings.push(Finding::Assumption(
            "The ranks meet where torchrun's agents do. In fact they dial the host name of whichever agent gets rank 0, so that name must resolve on every host.".to_owned(),
        ));
    }
    let variables = [("MASTER_ADDR", address), ("MASTER_PORT", port)];
    command.environment.extend(variables.map(|(name, value)| (name.to_owned(), value.to_owned())));
    Ok(command)
}

/// `HOST`, `HOST:PORT` or `[ADDRESS]:PORT`.
fn split(endpoint: &str) -> (&str, &str) {
    let with_port = endpoint.rsplit_once(':').filter(|_| !endpoint.ends_with(']'));
    let (host, port) = with_port.unwrap_or((endpoint, RENDEZVOUS_PORT));
    (host.trim_matches(['[', ']']), port)
}
