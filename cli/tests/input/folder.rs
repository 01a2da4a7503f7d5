//! An empty folder to run `wireup` in.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

pub(crate) const JOB: &str = r#"[protocol]
name = "tcp"

[[hosts]]
name = "node"
count = 2
interfaces = [{ name = "eth0", addrs = ["10.0.0.1/24"] }]
"#;

#[derive(Debug, PartialEq)]
pub(crate) struct Ended {
    /// None after a signal.
    pub(crate) status: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ended {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub(crate) fn passed(self) -> String {
        assert_eq!(self.status, Some(0), "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub(crate) fn refused(&self, status: i32, told: &str) {
        assert!(self.status == Some(status) && self.stderr.contains(told), "{told}: {self:?}");
    }
}

pub(crate) struct Folder(tempfile::TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn with_job(job: impl AsRef<[u8]>) -> Self {
        let folder = Self::new();
        folder.write("job.toml", job);
        folder
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Every file, hidden ones too, with its content.
    pub(crate) fn files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let entries = walkdir::WalkDir::new(&self.0).sort_by_file_name().into_iter().flatten();
        let files = entries.map(|entry| entry.into_path()).filter(|path| path.is_file());
        files.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
    }

    /// The shell runs `before` and then becomes `wireup` with these arguments and redirections.
    pub(crate) fn command(&self, before: &str, arguments: &str) -> Command {
        let mut command = Command::new("sh");
        let script = format!("set -e; {before}\nexec \"$0\" {arguments}");
        command.current_dir(&self.0).args(["-c", &script, env!("CARGO_BIN_EXE_wireup")]);
        command
    }

    pub(crate) fn wireup(&self, arguments: &str) -> Ended {
        Ended::of(&mut self.command("", arguments))
    }
}

/// As `--help` lists them.
pub(crate) fn subcommands() -> Vec<String> {
    let help = Folder::new().wireup("--help").passed();
    let listed = help.split_once("Commands:\n").unwrap().1.split_once("\n\n").unwrap().0;
    let names = listed.lines().filter_map(|line| line.split_whitespace().next());
    let names: Vec<_> = names.filter(|&name| name != "help").map(str::to_owned).collect();
    assert!(names.len() >= 14, "{names:?}");
    names
}
