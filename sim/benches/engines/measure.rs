//! Times one piece of work in a process of its own. The madsim package includes this file too.

/// Short runs are repeated until they have taken this many seconds.
const ENOUGH: f64 = 0.5;

/// Every engine runs on the main thread.
fn cpu_seconds() -> f64 {
    let times = std::fs::read_to_string("/proc/self/schedstat").expect("the benchmark needs Linux");
    times.split(' ').next().unwrap().parse::<f64>().unwrap() * 1e-9
}

fn peak_kib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    line.split_whitespace().next()?.parse().ok()
}

/// Calls `run` with seeds from 0, and prints the CPU seconds of one run and the peak memory in KiB.
pub(crate) fn measure(mut run: impl FnMut(u64)) {
    let (start, mut runs) = (cpu_seconds(), 0);
    while cpu_seconds() - start < ENOUGH {
        // Reading the clock is a system call, so it is done ever more rarely.
        for _ in 0..=runs / 16 {
            run(runs);
            runs += 1;
        }
    }
    println!("{} {}", (cpu_seconds() - start) / runs as f64, peak_kib().unwrap_or(0));
}
