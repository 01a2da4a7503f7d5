//! A small job for the installed Open MPI, which `explain --confirm` runs in the simulator.

use crate::advisor::Trial;

/// The tools are those beside `ompi_info`, since another MPI may own their plain names. With no home
/// folder, no file of the user's can undo a fix.
const SCRIPT: &str = r#"
tools=$(dirname "$(command -v ompi_info)")
tool() { if [ -e "$tools/$1.openmpi" ]; then echo "$tools/$1.openmpi"; else echo "$tools/$1"; fi; }
printf %s "$1" | OMPI_CC=cc "$(tool mpicc)" -x c - -o wireup-trial || exit "$2"
shift 2
HOME=$TMPDIR exec "$(tool mpirun)" --bind-to none "$@"
"#;

pub(super) fn command(flags: Vec<String>, trial: &Trial) -> Vec<String> {
    let slots = trial.hosts.iter().map(|(host, ranks)| format!("{host}:{ranks}"));
    let ranks: u32 = trial.hosts.iter().map(|(_, ranks)| ranks).sum();
    let mut words =
        ["sh", "-c", SCRIPT, "trial", include_str!("trial.c")].map(str::to_owned).to_vec();
    words.push(Trial::CANNOT_BUILD.to_string());
    words.extend(flags);
    words.extend(["--host".to_owned(), slots.collect::<Vec<_>>().join(",")]);
    words.extend(["-np".to_owned(), ranks.to_string(), "./wireup-trial".to_owned()]);
    words.extend(trial.last_sends_first.then(|| "reverse".to_owned()));
    words
}
