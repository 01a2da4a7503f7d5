//! `init`, `list`, `schema`, `completions` and `--help`.

use serde_json::{Value, json};

use crate::folder::{Folder, JOB, subcommands};

fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn the_starter_does_what_its_comments_say() {
    let folder = Folder::new();
    assert_eq!(folder.wireup("init").passed(), "wrote job.toml; next: wireup run job.toml\n");
    assert_eq!(parsed(&folder.wireup("run job.toml --json").passed())["link_count"], 6);
    let under_open_mpi = folder.wireup("run job.toml --profile ompi-4 --json");
    assert_eq!(parsed(&under_open_mpi.stdout)["outcome"], "hang");

    let starter = folder.read("job.toml");
    folder.write(
        "mca.toml",
        starter.replace("\n#[protocol", "\n[protocol").replace("\n#btl", "\nbtl"),
    );
    folder.wireup("run mca.toml --profile ompi-4").passed();
    let uncommented = |line: &str| {
        let setting = line.strip_prefix('#').filter(|rest| !rest.starts_with(' '));
        format!("{}\n", setting.unwrap_or(line))
    };
    folder.write("all.toml", starter.lines().map(uncommented).collect::<String>());
    assert!(folder.read("all.toml").contains("\n[[faults]]\nkind"));
    folder.wireup("sweep all.toml --seeds 0..10").passed();
}

#[test]
fn init_replaces_nothing_unless_forced() {
    let folder = Folder::with_job("mine");
    std::os::unix::fs::symlink("nowhere", folder.path("link.toml")).unwrap();
    let before = folder.files();
    folder.wireup("init").refused(2, "job.toml already exists");
    folder.wireup("init link.toml").refused(2, "--force");
    folder.wireup("init . --force").refused(2, "is a folder");
    folder.wireup("init missing/job.toml").refused(2, "cannot write missing/job.toml");
    assert_eq!(folder.files(), before);
    let printed = folder.wireup("init --force --json").passed();
    assert_eq!(parsed(&printed), json!({ "format": 1, "written": "job.toml" }));
    assert!(folder.read("job.toml").contains("[protocol]"));
    assert!(folder.wireup("init 'my job.toml'").passed().ends_with("run 'my job.toml'\n"));
}

#[test]
fn whatever_is_listed_can_be_used() {
    let folder = Folder::new();
    let (text, listed) = (folder.wireup("list").passed(), folder.wireup("list --json").passed());
    let listed = parsed(&listed);
    let each = |list: &Value| list.as_array().unwrap().clone();
    assert_eq!((each(&listed["protocols"]).len(), each(&listed["faults"]).len()), (4, 15));
    for protocol in each(&listed["protocols"]) {
        folder.write("job.toml", JOB.replace("\"tcp\"", &protocol["name"].to_string()));
        let ran =
            |flags: &str| parsed(&folder.wireup(&format!("run job.toml --json {flags}")).stdout);
        assert_eq!(ran("")["profile"], protocol["profiles"][0]["name"]);
        for profile in each(&protocol["profiles"]) {
            assert_eq!(ran(&format!("--profile {}", profile["name"]))["profile"], profile["name"]);
            assert!(text.contains(profile["summary"].as_str().unwrap()));
        }
    }
    assert_eq!(listed["faults"][0]["name"], "link-down");
    assert_eq!(listed["faults"][0]["keys"], json!(["on", "until"]));
    let faults = folder.wireup("list faults").passed();
    assert!(
        faults.contains("\nstranger ") && !faults.contains("ompi-4") && text.ends_with(&faults)
    );
}

/// `lab/schema.py` tries it with a validator.
#[test]
fn the_schema_names_what_the_manual_does() {
    let schema = parsed(&Folder::new().wireup("schema").passed());
    let manual = include_str!("../../../docs/reference/keys.md");
    for table in schema["definitions"].as_object().unwrap().values().chain([&schema]) {
        for key in table["properties"].as_object().into_iter().flat_map(|keys| keys.keys()) {
            assert!(manual.contains(key), "the manual lacks `{key}`");
        }
    }
    assert_eq!(schema["definitions"]["Order"]["enum"], json!(["at-once", "in-turn"]));
}

#[test]
fn every_help_has_an_example_with_flags_that_exist() {
    let folder = Folder::new();
    assert!(folder.wireup("--help").passed().contains("Example:\n  wireup "));
    for name in subcommands() {
        for flag in ["-h", "--help"] {
            let help = folder.wireup(&format!("{name} {flag}")).passed();
            let (reference, examples) = help.split_once("\nExample").expect(&name);
            assert!(examples.contains(&format!("wireup {name}")), "{help}");
            // What follows `--` is another program's.
            let own = examples.lines().flat_map(|line| line.split(" -- ").next());
            for flag in own.flat_map(str::split_whitespace).filter(|word| word.starts_with("--")) {
                assert!(reference.contains(flag), "{name} has no {flag}");
            }
        }
    }
}

#[test]
fn every_shell_completes_every_command() {
    for shell in ["bash", "zsh", "fish", "elvish", "PowerShell"] {
        let script = Folder::new().wireup(&format!("completions {shell}")).passed();
        assert!(script.contains("allow-exec") && !script.contains('\u{fffd}'), "{shell}");
        assert!(subcommands().iter().all(|name| script.contains(name)), "{shell}");
    }
}

#[test]
fn explain_says_that_it_is_not_for_programs() {
    let folder = Folder::with_job(JOB.replace("name = \"tcp\"", "command = ['true']"));
    for flag in ["", "--allow-exec"] {
        folder.wireup(&format!("explain job.toml {flag}")).refused(2, "about a program's protocol");
    }
}
