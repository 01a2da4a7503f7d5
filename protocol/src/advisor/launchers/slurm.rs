//! `srun`, and its lists of hosts.

use super::{MAX_HOSTS, count, flags, program, too_many_hosts, variable};
use crate::advisor::{Command, Files, Problem};

/// These take no value, or only one that is attached.
const WITHOUT_VALUE: &str = "l label u unbuffered v vv vvv verbose Q quiet exclusive exact overlap pty \
    whole K kill-on-bad-exit k no-kill O overcommit s oversubscribe E preserve-env H hold I immediate \
    X disable-status Z no-allocate contiguous multi-prog propagate resv-ports spread-job test-only \
    use-min-nodes wait-for-children x11 bcast compress nice reboot external-launcher quit-on-interrupt";

pub(super) fn options(words: &[String]) -> Option<&[String]> {
    (program(words)? == "srun").then(|| &words[1..])
}

pub(super) fn read(options: &[String], files: &dyn Files) -> Result<Command, Problem> {
    // A letter may have its value attached, as in -N2.
    let spread = |word: &String| match word.split_at_checked(2) {
        Some((letter, value)) if letter != "--" && letter.starts_with('-') && !value.is_empty() => {
            format!("{letter}={}", value.trim_start_matches('='))
        }
        _ => word.clone(),
    };
    let spread: Vec<String> = options.iter().map(spread).collect();
    let is_bare =
        |name: &str| name.is_empty() || WITHOUT_VALUE.split_whitespace().any(|it| it == name);
    let (flags, rest) = flags(&spread, |name| usize::from(!is_bare(name)))?;
    let inner = super::read(&options[options.len() - rest.len()..], files)?;

    let (mut command, mut hosts) = (Command::default(), None);
    for (name, values) in &flags {
        match (&**name, &**values) {
            ("N" | "nodes", [range]) => {
                hosts = Some(count(range.rsplit('-').next().unwrap_or(range), "nodes")?)
            }
            ("n" | "ntasks", [ranks]) => command.ranks = Some(count(ranks, "ranks")?),
            ("ntasks-per-node", [ranks]) => command.ranks_per_host = Some(count(ranks, "ranks")?),
            ("w" | "nodelist", [list]) => {
                command.hosts = expand(list)?.into_iter().map(|it| (it, None)).collect()
            }
            ("export", [list]) => command.environment.extend(list.split(',').filter_map(variable)),
            _ => {}
        }
    }
    if let Some(hosts) = hosts {
        let each = command
            .ranks_per_host
            .or(command.ranks.map(|ranks| ranks.div_ceil(hosts)))
            .unwrap_or(1);
        command.ranks_per_host = Some(each);
        command.ranks = command.ranks.or(Some(hosts.saturating_mul(each)));
    }
    command.environment.extend(inner.environment);
    Ok(Command {
        ranks: inner.ranks.or(command.ranks),
        ranks_per_host: inner.ranks_per_host.or(command.ranks_per_host),
        framework: inner.framework,
        findings: inner.findings,
        ..command
    })
}

/// Spells out a list such as `gpu[01-04,7],login`.
fn expand(list: &str) -> Result<Vec<String>, Problem> {
    let bad = || {
        Problem::new(format!("`{list}` is not a list of hosts"), "write it as in node[0-3],login")
    };
    let (mut all, mut stems, mut rest) = (Vec::new(), vec![String::new()], list);
    loop {
        let (text, after) = rest.split_at(rest.find([',', '[']).unwrap_or(rest.len()));
        if text.contains(['/', ']']) || stems[0].len() + text.len() > 255 {
            return Err(bad());
        }
        stems.iter_mut().for_each(|stem| stem.push_str(text));
        let Some(bracketed) = after.strip_prefix('[') else {
            all.extend(
                std::mem::replace(&mut stems, vec![String::new()])
                    .into_iter()
                    .filter(|it| !it.is_empty()),
            );
            match after.strip_prefix(',') {
                Some(next) => rest = next,
                None => return Ok(all),
            }
            continue;
        };
        let (ranges, after) = bracketed.split_once(']').ok_or_else(bad)?;
        let mut longer = Vec::new();
        for (stem, range) in
            stems.iter().flat_map(|stem| ranges.split(',').map(move |it| (stem, it)))
        {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (Ok(from), Ok(to), width @ ..=10) =
                (first.parse::<u32>(), last.parse::<u32>(), first.len())
            else {
                return Err(bad());
            };
            if all.len() + longer.len() + to.checked_sub(from).ok_or_else(bad)? as usize
                >= MAX_HOSTS
            {
                return Err(too_many_hosts());
            }
            longer.extend((from..=to).map(|number| format!("{stem}{number:0width$}")));
        }
        (stems, rest) = (longer, after);
    }
}
