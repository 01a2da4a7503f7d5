//! `wireup report` and `wireup run --diagram`, without a browser. `lab/report.py` tests the page in one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

const DOCKER0: &str = "scenarios/interfaces/docker0.toml";
const RECORDING: &str = "cli/tests/real/recording";
/// Markup, a placeholder of the page's template, and what steers a terminal or breaks XML.
const HOSTILE: &str = "</script><b>&/* script */\u{1b}[2J\u{9b}\u{202e}\u{ffff}\nPASSED";

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// The exit status, stdout and stderr.
fn wireup(args: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wireup"));
    let Output { status, stdout, stderr } =
        command.current_dir(root()).args(args).output().unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    fn with(&self, name: &str, text: &str) -> String {
        fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    /// A scenario on the fast engine, with more keys and tables at its end.
    fn job(&self, protocol: &str, hosts: u32, rest: &str) -> String {
        let interface = r#"{ name = "ib0", addrs = ["10.0.0.1/16"], rdma = "infiniband" }"#;
        let hosts =
            format!("[[hosts]]\nname = \"node\"\ncount = {hosts}\ninterfaces = [{interface}]");
        self.with(
            "job.toml",
            &format!("engine = \"fast\"\nprotocol = {{ {protocol} }}\n{hosts}\n{rest}"),
        )
    }
}

fn html(args: &[&str]) -> String {
    let folder = Folder::new();
    let out = folder.path("page.html");
    let (status, _, stderr) = wireup(&[&["report", "--out", &out], args].concat());
    assert!(status <= 1, "{args:?}: {stderr}");
    fs::read_to_string(out).unwrap()
}

fn data_of(html: &str) -> Value {
    let block = html.split_once("type=\"application/json\">").unwrap().1;
    serde_json::from_str(block.split_once("</script>").unwrap().0).unwrap()
}

fn verdict_of(html: &str) -> &str {
    html.split_once("<section id=\"verdict\"").unwrap().1.split_once("</section>").unwrap().0
}

fn data(args: &[&str]) -> Value {
    data_of(&html(args))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn steps(topics: &Value) -> impl Iterator<Item = &Value> {
    items(topics).flat_map(|topic| items(&topic["steps"]))
}

fn says(step: &Value, start: &str) -> bool {
    step["text"].as_str().unwrap().starts_with(start)
}

fn is_lost(step: &Value) -> bool {
    step.get("flight").is_some_and(|flight| flight["arrival"].is_null())
}

#[test]
fn docker0_shows_the_cause_the_fix_the_guilty_rail_and_a_dial_that_comes_home() {
    let html = html(&[DOCKER0]);
    let (page, verdict) = (data_of(&html), verdict_of(&html));
    assert_eq!((&page["outcome"], &page["matrix"]["cells"]), (&json!("hang"), &json!("060")));
    for told in ["because of docker0", "btl_tcp_if_include 10.0.0.0/24", "never left its host"] {
        assert!(verdict.contains(told), "{verdict}");
    }
    assert!(!verdict.contains("PASSED"), "{verdict}");
    let rails = &page["topology"]["rails"];
    let guilty = items(rails).find(|rail| rail["interfaces"] == json!(["docker0", "docker0"]));
    assert_eq!(guilty.map(|rail| (&rail["tries"], &rail["links"])), Some((&json!(1), &json!(0))));
    let dial = steps(&page["pairs"]).find(|step| says(step, "dials 172.17.0.1")).unwrap();
    assert_eq!((&dial["rank"], &dial["flight"]["to"]), (&json!(0), &json!(0)));
}

#[test]
fn on_a_sound_network_everything_that_each_protocol_sends_reaches_its_peer() {
    for (protocol, sending, receiving) in [
        ("name = 'tcp'", "writes", "reads"),
        ("name = 'cts'", "posts a send", "receives"),
        ("name = 'psm'", "sends", "gets"),
        ("name = 'stack'", "posts a send", "receives"),
    ] {
        let (folder, rest) = (Folder::new(), "ranks = 2\n[workload]\norder = 'in-turn'");
        let page = data(&[&folder.job(protocol, 2, rest)]);
        assert_eq!(page["matrix"]["cells"], "0101101110", "{protocol}");
        let between_hosts =
            items(&page["pairs"]).find(|pair| pair["pair"] == json!([1, 2])).unwrap();
        let own = || items(&between_hosts["steps"]);
        assert!(own().filter(|step| says(step, sending)).count() >= 2, "{protocol}");
        for sent in own().filter(|step| says(step, sending)) {
            let arrival =
                own().find(|step| step["id"] == sent["flight"]["arrival"]).expect(protocol);
            assert!(says(arrival, receiving), "{sent} {arrival}");
            assert_eq!(sent["rank"].as_u64().unwrap() + arrival["rank"].as_u64().unwrap(), 3);
        }
    }
}

/// A link has a connection's number only if the peer that its rank claims is the one that was matched.
#[test]
fn in_every_scenario_only_strangers_connections_go_unmatched() {
    let folders = ["chaos", "cts", "faults", "handshake", "interfaces", "psm", "stack"];
    let files =
        folders.iter().flat_map(|name| fs::read_dir(root().join("scenarios").join(name)).unwrap());
    let files: Vec<PathBuf> =
        files.map(|entry| entry.unwrap().path()).filter(|f| f.is_file()).collect();
    assert!(files.len() > 50);
    for file in files.iter().map(|file| file.to_str().unwrap()) {
        let html = html(&[file]);
        let page = data_of(&html);
        for step in steps(&page["ranks"]) {
            let is_accept = says(step, "accepts from") || says(step, "gets a request");
            assert!(!is_accept || step.to_string().contains("192.0.2.66"), "{file}: {step}");
        }
        let honest = !verdict_of(&html).contains("wrong-peer");
        let over_a_connection =
            |step: &&Value| says(step, "link up") && !step.to_string().contains("psm");
        for link in steps(&page["pairs"]).filter(over_a_connection).filter(|_| honest) {
            assert!(link["connection"].is_u64(), "{file}: {link}");
        }
    }
}

#[test]
fn a_fault_is_marked_in_order_and_what_it_swallows_is_lost() {
    let fault = "[[faults]]\nkind = 'link-down'\non = 'node1/ib0'\nuntil = '1s'";
    let page = data(&[&Folder::new().job("name = 'psm'", 2, fault)]);
    let [start, end] = [0, 1].map(|nth| &page["fault_steps"][nth]);
    assert_eq!(start["text"], "fault 1: link-down (on node1/ib0, until 1s)");
    assert_eq!((&end["at"], &end["tone"]), (&json!("1.000000 s"), &json!("healed")));
    let (during, after): (Vec<_>, Vec<_>) = steps(&page["pairs"])
        .filter(|step| says(step, "sends"))
        .partition(|step| step["id"].as_u64() < end["id"].as_u64());
    assert!(!during.is_empty() && during.into_iter().all(is_lost));
    assert!(!after.is_empty() && !after.into_iter().any(is_lost));
}

#[test]
fn the_matrix_has_the_stuck_pairs_of_the_result_and_no_others_however_many() {
    let restart = "[[faults]]\nkind = 'crash'\nrank = 1\nrestart_after = '1s'\nafter = { event = 'deliver', rank = 1, nth = 3 }";
    let wall =
        "[[faults]]\nkind = 'firewall'\non = '*/ib0'\naction = 'drop'\n[expect]\noutcome = 'hang'";
    let folder = Folder::new();
    let job = folder.job("name = 'tcp', profile = 'ompi-4'", 6, restart);
    let mut hangs = 0;
    for seed in ["0", "1", "2", "3", "4", "5"] {
        let result: Value =
            serde_json::from_str(&wireup(&["run", &job, "--seed", seed, "--json"]).1).unwrap();
        let ranks = |it: &Value| [&it["rank"], &it["peer"]].map(|rank| rank.as_u64().unwrap());
        let stuck: std::collections::BTreeSet<_> =
            items(&result["stuck"]).map(ranks).map(|[a, b]| (a.min(b), a.max(b))).collect();
        let counts = &data(&[&job, "--seed", seed])["matrix"]["counts"];
        assert_eq!(counts["6"].as_u64().unwrap_or(0), stuck.len() as u64, "{seed}");
        hangs += usize::from(!stuck.is_empty());
    }
    assert!(hangs > 0);
    let job = folder.job("name = 'tcp', profile = 'ompi-4'", 30, wall);
    let counts = &data(&[&job, "--set", "time_limit=10s"])["matrix"]["counts"];
    assert_eq!(*counts, json!({ "6": 30 * 29 / 2 }));
}

#[test]
fn a_cause_links_to_its_fault_and_a_fault_that_never_struck_stands_apart() {
    let faults = "[[faults]]\nkind = 'delay'\nby = '1us'\nat = '500s'\noptional = true\n\
                  [[faults]]\nkind = 'firewall'\non = 'node2/ib0'\naction = 'drop'";
    let html = html(&[&Folder::new().job("name = 'tcp', profile = 'ompi-4'", 3, faults)]);
    let verdict = verdict_of(&html);
    let under = |title| verdict.split_once(title).unwrap().1.split("<h2>").next().unwrap();
    assert!(verdict.contains("href=\"#fault-2\"") && !verdict.contains("href=\"#fault-1\""));
    assert!(under("Faults to blame").contains("id=\"fault-2\""), "{verdict}");
    assert!(
        under("Faults to blame").contains(",2\">")
            && !under("Faults to blame").contains("#pair=0,1")
    );
    assert!(under("Faults that never struck").contains("id=\"fault-1\""), "{verdict}");
}

#[test]
fn the_clock_is_the_faults_own_when_ranks_start_late() {
    let fault = "[[faults]]\nkind = 'link-down'\non = 'node1/ib0'\nat = '3s'";
    let folder = Folder::new();
    let job = folder.job("name = 'tcp'", 2, fault);
    let late = |seed: &str| data(&[&job, "--seed", seed, "--set", "workload.start_skew=100s"]);
    for seed in ["1", "2"] {
        assert_eq!(late(seed)["fault_steps"][0]["at"], "3.000000 s");
    }
}

#[test]
fn a_rail_that_was_lost_or_closed_is_not_one_that_never_worked() {
    let usages = |file| {
        let page = data(&[file]);
        let usage =
            |rail: &Value| (rail["usage"].as_str().unwrap().to_owned(), rail["lost"].is_array());
        items(&page["topology"]["rails"]).map(usage).collect::<Vec<_>>()
    };
    assert_eq!(
        usages("scenarios/robust/rail-dies-mid-transfer.toml"),
        [("linked".into(), false), ("lost".into(), true)]
    );
    assert_eq!(usages("scenarios/psm/disconnect.toml"), [("closed".into(), false)]);
    assert!(usages(DOCKER0).contains(&("tried".into(), false)));
}

#[test]
fn a_recording_is_drawn_in_order_of_time_across_its_logs() {
    let page = data(&[RECORDING]);
    assert_eq!((&page["recorded"], &page["outcome"]), (&json!(true), &json!("connected")));
    let dials: Vec<_> = steps(&page["pairs"]).filter(|step| says(step, "dials")).collect();
    assert_eq!(dials.iter().map(|dial| is_lost(dial)).collect::<Vec<_>>(), [true, false]);
    assert_eq!((&dials[1]["rank"], &dials[1]["flight"]["to"]), (&json!(1), &json!(0)));
    let writes = steps(&page["pairs"]).filter(|step| says(step, "writes"));
    assert_eq!(writes.filter(|step| step["flight"]["arrival"].is_u64()).count(), 6);
}

#[cfg(target_os = "linux")]
#[test]
fn fresh_recordings_of_streams_and_datagrams_have_arrows_for_every_pair() {
    for protocol in ["name = 'tcp'", "name = 'psm'"] {
        let folder = Folder::new();
        let job = folder.job(protocol, 3, "[workload]\nmessages = ['20KiB']");
        assert_eq!(wireup(&["real", &job, "--local", "--record", &folder.path("run")]).0, 0);
        let page = data(&[&folder.path("run")]);
        assert_eq!(items(&page["pairs"]).count(), 3);
        for pair in items(&page["pairs"]) {
            let arrived =
                || items(&pair["steps"]).filter(|step| step["flight"]["arrival"].is_u64());
            for rank in items(&pair["pair"]) {
                assert!(arrived().filter(|step| step["rank"] == *rank).count() >= 2, "{pair}");
            }
        }
        assert!(!steps(&page["ranks"]).any(|step| says(step, "accepts") || says(step, "gets")));
    }
}

#[test]
fn a_recording_that_lacks_a_log_is_still_drawn() {
    let folder = Folder::new();
    for name in ["job.json", "rank-0.jsonl"] {
        fs::copy(root().join(RECORDING).join(name), folder.path(name)).unwrap();
    }
    let page = data(&[&folder.path("")]);
    assert_eq!((&page["outcome"], &page["ranks"][1]["host"]), (&json!("error"), &Value::Null));
}

#[test]
fn a_large_job_gives_a_small_page_that_holds_the_failure_and_any_pair_asked_for() {
    let rest = "ranks = 2\n[workload]\npattern = 'ring'\n[[faults]]\nkind = 'crash'\nrank = 2001";
    let html = html(&[&Folder::new().job("name = 'tcp'", 1024, rest), "--pair", "901,900"]);
    assert!(html.len() < 2 << 20, "{}", html.len());
    let page = data_of(&html);
    // The rank that crashed never asked for its own neighbour.
    assert_eq!((&page["matrix"]["group"], &page["pair_count"]), (&json!(2), &json!(2047)));
    assert_eq!(page["pairs"][0]["pair"], json!([900, 901]));
    assert!(items(&page["pairs"][1]["pair"]).any(|rank| rank == 2001));
    assert_eq!(items(&page["pairs"]).count(), 121);
    let names: Vec<_> = items(&page["topology"]["groups"]).map(|group| &group["name"]).collect();
    assert_eq!(names, ["node0 – node999, node1001 – node1023", "node1000"]);
}

#[test]
fn a_long_exchange_keeps_its_ends_and_counts_what_is_left_out() {
    let (folder, messages) = (Folder::new(), ["'8B'"; 200].join(","));
    let job = folder.job("name = 'tcp'", 2, &format!("[workload]\nmessages = [{messages}]"));
    let (cut, whole) = (data(&[&job]), data(&[&job, "--pair", "0,1"]));
    let skipped =
        |page: &Value| steps(&page["pairs"]).filter_map(|s| s["skipped"].as_u64()).sum::<u64>();
    assert_eq!((steps(&cut["pairs"]).count(), skipped(&whole)), (2000, 0));
    assert_eq!(2000 + skipped(&cut), steps(&whole["pairs"]).count() as u64);
    assert_eq!(steps(&cut["pairs"]).last(), steps(&whole["pairs"]).last());
}

#[test]
fn a_report_has_the_result_status_and_logs_of_a_run_and_the_same_bytes_each_time() {
    let (folder, file) = (Folder::new(), "scenarios/robust/lossy-network.toml");
    let out = folder.path("page.html");
    for args in [&[file, "--json", "--seed", "3"][..], &[DOCKER0, "--profile", "robust", "-v"]] {
        let (status, stdout, logs) = wireup(&[&["run"], args].concat());
        let report = wireup(&[&["report", "--out", &out], args].concat());
        assert_eq!(report, (status, stdout, format!("{logs}wrote {out}\n")));
    }
    assert!(html(&[file, "--seed", "3"]) == html(&[file, "--seed", "3"]));
    assert_ne!(data(&[file, "--seed", "3"])["pairs"], data(&[file, "--seed", "4"])["pairs"]);
}

#[test]
fn bad_usage_exits_with_2_and_writes_nothing() {
    let folder = Folder::new();
    let (job, out) = (folder.job("name = 'tcp'", 2, ""), folder.path("page.html"));
    for (args, told) in [
        (&["report", "missing.toml", "--out", &out][..], "cannot read missing.toml"),
        (&["report", "docs", "--out", &out], "job.json"),
        (&["report", RECORDING, "--seed", "1", "--out", &out], "for a scenario"),
        (&["report", &job, "--pair", "0,2", "--out", &out], "0 to 1"),
        (&["report", &job, "--pair", "1,1", "--out", &out], "two different ranks"),
        (&["report", &job, "--out", &job], "would overwrite the input"),
        (&["report", &job, "--out", "missing/page.html"], "cannot write"),
        (&["run", &job, "--diagram", "0,2"], "0 to 1"),
        (&["run", &job, "--diagram", "0,1", "--json"], "--json"),
    ] {
        let (status, stdout, stderr) = wireup(args);
        assert_eq!((status, &*stdout), (2, ""), "{args:?}");
        assert!(stderr.contains(told), "{stderr}");
    }
    assert!(!Path::new(&out).exists() && wireup(&["run", &job]).0 == 0);
}

#[test]
fn the_manual_shows_the_diagram_that_run_prints() {
    let (status, printed, _) = wireup(&["run", DOCKER0, "--diagram", "1,0"]);
    let diagram = printed.strip_suffix(&wireup(&["run", DOCKER0]).1).unwrap();
    assert!(status == 0 && diagram.contains("dials 172.17.0.1"), "{diagram}");
    // Times and ports follow the random draws, and so does the order of the two ranks' steps.
    let shape =
        |line: &str| line.replace(|c: char| c.is_ascii_digit() || c == ' ', "").replace("us", "");
    let manual = fs::read_to_string(root().join("docs/guides/report.md")).unwrap();
    for line in diagram.lines() {
        assert!(
            manual.lines().any(|shown| shape(shown) == shape(line)),
            "the manual lacks: {line}"
        );
    }
}

#[test]
fn hostile_text_stays_text_in_the_page_the_terminal_json_and_junit() {
    let folder = Folder::new();
    let name = "<b>\u{202e}\u{ffff}";
    let scenario = format!(
        "description = {}\nprotocol = {{ name = 'tcp' }}\nexpect = {{ links = 9 }}\n[[hosts]]\n\
         name = '{name}'\ncount = 2\ninterfaces = [{{ name = '{name}', addrs = ['10.0.0.1/24'] }}]\n\
         [[faults]]\nkind = 'link-down'\non = '*/{name}'",
        json!(HOSTILE)
    );
    let job = folder.with(&format!("{}'.toml", HOSTILE.replace('/', "")), &scenario);
    let (page, junit) = (html(&[&job]), folder.path("out.xml"));
    let (_, summary, logs) = wireup(&["run", &job, "--diagram", "0,1", "-vv"]);
    let json = wireup(&["run", &job, "--json"]).1;
    let (_, sweep, progress) = wireup(&["sweep", &job, "--seeds", "0..1", "--junit", &junit]);
    let error = wireup(&["run", &folder.with("bad.toml", &format!("{} = 1", json!(HOSTILE)))]).2;
    let junit = fs::read_to_string(junit).unwrap();
    for text in [&page, &summary, &json, &sweep, &error, &junit] {
        assert!(text.contains("b>") || text.contains("b&gt;"), "{text}");
    }
    for text in [&page, &summary, &logs, &json, &sweep, &progress, &error, &junit] {
        assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{ffff}']), "{text}");
    }
    for text in [&summary, &sweep] {
        assert!(!text.lines().any(|line| line.starts_with("PASSED")), "{text}");
    }
    assert!(serde_json::from_str::<Value>(&json).unwrap()["failures"].to_string().contains(name));
    assert!(!junit.contains("<b>"), "{junit}");
    let plain = html(&[DOCKER0]);
    for tag in ["<b>", "</script>"] {
        assert_eq!(page.matches(tag).count(), plain.matches(tag).count());
    }
    assert!(verdict_of(&page).contains("&lt;/script&gt;&lt;b&gt;&amp;/*"));
}

#[test]
fn the_suggested_shell_line_quotes_its_file() {
    let folder = Folder::new();
    let job = folder.with("a'; $(b) .toml", &fs::read_to_string(root().join(DOCKER0)).unwrap());
    let words =
        shlex::split(data(&[&job, "--seed", "5", "--allow-exec"])["command"].as_str().unwrap())
            .unwrap();
    assert_eq!(words, ["wireup", "report", &job, "--seed", "5", "--allow-exec"]);
}
