//! What Ctrl-C, a termination signal, a hang-up and `ulimit -f` do to a command.

use std::ffi::c_int;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, PoisonError, mpsc};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;
use tempfile::NamedTempFile;

/// Signals this close to the first count as one. `timeout` sends one to the process and another to
/// its group, and Slurm sends two at a time limit.
const SAME_SIGNAL_WITHIN: Duration = Duration::from_secs(1);

/// Set by a command that can stop early with a result.
static INTERRUPTED: OnceLock<Arc<AtomicBool>> = OnceLock::new();
/// The file that is being filled, or the last that was.
static DRAFT: Mutex<Option<PathBuf>> = Mutex::new(None);

/// Past `ulimit -f` a write then fails like any other, where the signal would end the process.
pub(crate) fn survive_file_size_limit() {
    let _ = signal_hook::flag::register(SIGXFSZ, Arc::default());
}

/// The first signal sets the flag. One that comes over a second later ends the process.
pub(crate) fn on_interrupt() -> Arc<AtomicBool> {
    let interrupted = Arc::clone(INTERRUPTED.get_or_init(Arc::default));
    listen();
    interrupted
}

/// Whether a signal has come since [`on_interrupt`].
pub(crate) fn is_interrupted() -> bool {
    INTERRUPTED.get().is_some_and(|flag| flag.load(Ordering::Relaxed))
}

/// Makes a file that a signal does not leave behind. There is one at a time.
pub(crate) fn draft(make: impl FnOnce() -> io::Result<NamedTempFile>) -> io::Result<NamedTempFile> {
    listen();
    let mut known = lock_draft();
    make().inspect(|draft| *known = Some(draft.path().to_owned()))
}

/// No other draft is begun while the returned lock is held.
pub(crate) fn remove_draft() -> impl Sized {
    let draft = lock_draft();
    let _ = draft.as_ref().map(std::fs::remove_file);
    draft
}

fn lock_draft() -> MutexGuard<'static, Option<PathBuf>> {
    DRAFT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// If the system has no thread to spare, a signal merely ends the process.
fn listen() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let (starting, started) = mpsc::channel::<()>();
        let _ = std::thread::Builder::new().spawn(move || {
            let hang_up = (!is_ignored(SIGHUP)).then_some(SIGHUP);
            let signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hang_up));
            drop(starting);
            if let Ok(mut signals) = signals {
                signals.forever().for_each(react);
            }
        });
        let _ = started.recv();
    });
}

fn react(signal: c_int) {
    static FIRST_SIGNAL: OnceLock<Instant> = OnceLock::new();
    if let Some(interrupted) = INTERRUPTED.get() {
        interrupted.store(true, Ordering::Relaxed);
        if FIRST_SIGNAL.get_or_init(Instant::now).elapsed() < SAME_SIGNAL_WITHIN {
            return;
        }
    }
    let _no_new_draft = remove_draft();
    // Dying of the signal, unlike an exit status, also stops a shell's loop.
    let _ = signal_hook::low_level::emulate_default_handler(signal);
}

/// As `nohup` arranges. Asking `sigaction` would need unsafe code.
fn is_ignored(signal: c_int) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}
