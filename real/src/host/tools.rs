//! Running the programs that tell what the kernel does not.

use std::env;
use std::io::ErrorKind;
use std::process::{Command, Stdio};

/// What a command printed, or else why it failed.
pub(super) fn run(words: &[&str]) -> Result<String, String> {
    // A job's PATH often lacks the administrator's programs.
    let own = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&own).filter(|folder| folder.is_absolute());
    let path = env::join_paths(folders.chain(["/usr/sbin".into(), "/sbin".into()]));
    let program = words[0];
    let mut command = Command::new(program);
    command.args(&words[1..]).env("PATH", path.unwrap_or(own)).env("LC_ALL", "C");
    match command.stdin(Stdio::null()).output() {
        Ok(output) if output.status.success() => {
            Ok(String::from_utf8_lossy(&output.stdout).into_owned())
        }
        Ok(output) => {
            let said = String::from_utf8_lossy(&output.stderr);
            Err(format!(
                "{program} failed: {}",
                said.lines().next().unwrap_or("it did not say why")
            ))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Err(format!("{program} is not installed"))
        }
        Err(error) => Err(format!("{program} cannot be run: {error}")),
    }
}
