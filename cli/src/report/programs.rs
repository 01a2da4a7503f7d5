//! The page for a run of unmodified programs: its processes and connections on one time line.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use wireup_protocol::job::RunResult;
use wireup_protocol::job::hosted::{Connection, Hosted, Process};
use wireup_protocol::text::{count, duration, size, some_of};

use super::frame::{self, Request, text};
use super::verdict::Findings;

/// Past this, the rows of what ended well are left out.
const MOST_ROWS: usize = 5000;

struct Row {
    /// A class of the style sheet.
    kind: &'static str,
    label: String,
    detail: String,
    start: u64,
    /// None if it outlasted the run.
    end: Option<u64>,
    is_trouble: bool,
}

fn time(nanoseconds: u64) -> String {
    duration(Duration::from_nanos(nanoseconds))
}

pub(super) fn render(findings: &Findings, request: &Request) -> String {
    let Findings { result, faults, .. } = *findings;
    let none = Hosted::default();
    let hosted = result.hosted.as_ref().unwrap_or(&none);
    let by_pid = hosted.processes.iter().map(|process| (process.pid, process)).collect();
    let mut rows: Vec<Row> = hosted.processes.iter().map(|it| of_process(it, result)).collect();
    let mut probes: BTreeMap<i32, Vec<&Connection>> = BTreeMap::new();
    for dial in &hosted.connections {
        if dial.to_addr.is_loopback() && !dial.opened && dial.error.is_some() {
            probes.entry(dial.from_pid).or_default().push(dial);
        } else {
            rows.push(of_connection(dial, &by_pid));
        }
    }
    rows.extend(probes.values().map(|dials| of_probes(dials, &by_pid)));
    rows.extend(result.faults.iter().filter_map(|fault| {
        let (start, label, detail) =
            (fault.struck_at_ns?, fault.to_string(), faults[fault.index].clone());
        Some(Row { kind: "fault", label, detail, start, end: Some(start), is_trouble: true })
    }));
    let total = rows.len();
    rows.sort_by_key(|row| !row.is_trouble);
    rows.truncate(MOST_ROWS);
    rows.sort_by_key(|row| row.start);
    // A hang is mostly silence, so the line ends soon after the last thing that happened.
    let last = rows.iter().map(|row| row.end.unwrap_or(row.start)).max().unwrap_or(0);
    let span = (last + last / 10).min(result.elapsed_ns).max(1);
    let mut note =
        format!("The line shows the first {} of {}.", time(span), time(result.elapsed_ns));
    note.extend(
        (total > rows.len())
            .then(|| format!(" {} rows are left out; --json has all.", total - rows.len())),
    );
    let rows: String = rows.iter().map(|row| draw(row, span)).collect();
    let parts = [("note", &*note), ("span", &time(span)), ("rows", &rows)];
    frame::page(request, findings, &frame::filled(include_str!("page/programs.html"), &parts), "")
}

fn who(process: &Process) -> String {
    format!("{} on {} (pid {})", process.name(), process.host, process.pid)
}

fn of_process(process: &Process, result: &RunResult) -> Row {
    let stuck =
        result.stuck.iter().find(|it| it.process.as_ref().is_some_and(|it| it.pid == process.pid));
    let detail = match (stuck, &process.signal, process.status) {
        (Some(stuck), ..) => stuck.detail.clone(),
        (_, Some(signal), _) => format!("died of {signal}"),
        (_, _, Some(status)) => format!("ended with status {status}"),
        _ => "was still running".to_owned(),
    };
    let is_trouble = stuck.is_some() || process.status.is_some_and(|status| status != 0);
    let (start, end) = (process.started_at_ns, process.ended_at_ns);
    Row { kind: "process", label: who(process), detail, start, end, is_trouble }
}

fn of_connection(dial: &Connection, processes: &BTreeMap<i32, &Process>) -> Row {
    let label = format!("{} to {}", dial.from_addr, SocketAddr::new(dial.to_addr, dial.port));
    let acceptor = dial.to_pid.map(|pid| who(processes[&pid])).or(dial.to_host.clone());
    let fate = match (dial.opened, dial.error) {
        (_, Some(error)) => error.to_string(),
        (true, None) => {
            format!("{} sent, {} answered", size(dial.bytes_sent), size(dial.bytes_answered))
        }
        (false, None) => "never answered".to_owned(),
    };
    let detail = format!(
        "{} to {}: {fate}",
        who(processes[&dial.from_pid]),
        acceptor.as_deref().unwrap_or("no host")
    );
    let is_trouble = !dial.opened || dial.error.is_some();
    Row {
        kind: "connection",
        label,
        detail,
        start: dial.dialled_at_ns,
        end: dial.ended_at_ns,
        is_trouble,
    }
}

/// Libraries try many local ports for services that may be there, so a process's tries share a row.
fn of_probes(dials: &[&Connection], processes: &BTreeMap<i32, &Process>) -> Row {
    let ports: BTreeSet<u16> = dials.iter().map(|dial| dial.port).collect();
    Row {
        label: format!("{} to loopback, at port {}", count(dials.len(), "dial"), some_of(ports)),
        end: dials.last().and_then(|dial| dial.ended_at_ns),
        is_trouble: false,
        ..of_connection(dials[0], processes)
    }
}

fn draw(row: &Row, span: u64) -> String {
    let percent = |at: u64| at.min(span) as f64 * 100.0 / span as f64;
    let (left, right) = (percent(row.start), row.end.map_or(100.0, percent));
    let times = format!("{} to {}", time(row.start), row.end.map_or("the end".to_owned(), time));
    format!(
        "<tr class=\"{}{}\"><th scope=\"row\">{}<small>{}</small></th><td><div class=\"span\" \
        style=\"margin-left:{left:.2}%;width:{:.2}%\"></div><small>{times}</small></td></tr>\n",
        row.kind,
        if row.is_trouble { " bad" } else { "" },
        text(&row.label),
        text(&row.detail),
        right - left,
    )
}
