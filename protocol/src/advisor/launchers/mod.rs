//! The command lines of launchers that belong to no family: `torchrun`, `srun` and Hydra's `mpiexec`.

mod hydra;
mod slurm;
#[cfg(test)]
mod tests;
mod torchrun;

pub use self::hydra::PATTERNS as HYDRA;
use super::{Command, Files, Problem};

/// What `torchrun` starts.
pub const PYTORCH: &str = "PyTorch";
const MAX_HOSTS: usize = 1 << 20;

/// Whether these words run one of them.
pub fn is_command(words: &[String]) -> bool {
    let (_, words) = past_variables(words);
    slurm::options(words).or(torchrun::options(words)).or(hydra::options(words)).is_some()
}

/// Reads such a command. Other words give only their leading variables.
pub fn read(words: &[String], files: &dyn Files) -> Result<Command, Problem> {
    let (mut environment, words) = past_variables(words);
    if let Some(word) = words.iter().find(|word| word.starts_with(['\u{2013}', '\u{2014}'])) {
        return Err(Problem::new(
            format!("`{word}` starts with a typographic dash"),
            "type - or --",
        ));
    }
    let mut command = if let Some(options) = slurm::options(words) {
        slurm::read(options, files)?
    } else if let Some(options) = torchrun::options(words) {
        torchrun::read(options)?
    } else if let Some(options) = hydra::options(words) {
        hydra::read(options, files)?
    } else {
        Command::default()
    };
    environment.append(&mut command.environment);
    Ok(Command { environment, ..command })
}

/// The variables before a program's name, past `env` and `time`, and the rest.
fn past_variables(words: &[String]) -> (Vec<(String, String)>, &[String]) {
    let leads =
        |word: &&String| ["env", "time", "exec", "$"].contains(&&***word) || word.contains('=');
    let (before, rest) = words.split_at(words.iter().take_while(leads).count());
    (before.iter().filter_map(|word| variable(word)).collect(), rest)
}

fn variable(word: &str) -> Option<(String, String)> {
    word.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()))
}

fn program(words: &[String]) -> Option<&str> {
    words.first()?.rsplit('/').next()
}

fn count(text: &str, what: &str) -> Result<u32, Problem> {
    let bad =
        || Problem::new(format!("`{text}` is not a number of {what}"), "write it out, as in 8");
    text.parse().ok().filter(|&count| count > 0).ok_or_else(bad)
}

/// An option's name without its dashes, and its values.
type Flag<'a> = (String, Vec<&'a str>);

/// The options up to the first other word, and the words from there. `arity` says how many values
/// an option takes.
fn flags<'a>(
    mut words: &'a [String],
    arity: impl Fn(&str) -> usize,
) -> Result<(Vec<Flag<'a>>, &'a [String]), Problem> {
    let mut flags = Vec::new();
    while let Some((word, rest)) = words.split_first().filter(|(word, _)| word.starts_with('-')) {
        let (name, attached) =
            word.split_once('=').map_or((&**word, None), |it| (it.0, Some(it.1)));
        let name = name.trim_start_matches('-').replace('_', "-");
        let lacking = || Problem::new(format!("{word} lacks a value"), "give the whole command");
        let wanted = arity(&name).saturating_sub(attached.iter().len());
        let (following, rest) = rest.split_at_checked(wanted).ok_or_else(lacking)?;
        flags.push((
            name,
            attached.into_iter().chain(following.iter().map(String::as_str)).collect(),
        ));
        words = rest;
    }
    Ok((flags, words))
}

fn too_many_hosts() -> Problem {
    Problem::new("the command has too many hosts", format!("the limit is {MAX_HOSTS}"))
}
