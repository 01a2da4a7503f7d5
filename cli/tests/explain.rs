//! `wireup explain` and `wireup collect`, as a user or a script sees them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

const PROFILES: [&str; 3] = ["ompi-4", "ompi-5", "ompi-5-weighted"];
/// Their failure is in the switches, and so in no capture.
const UNSEEN: [&str; 2] = ["mtu-mismatch", "two-rails-cables-swapped-strict-rpf"];
const EXCLUDE: [&str; 3] = ["--mca", "btl_tcp_if_exclude", "lo,mgmt0"];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn recording(name: &str) -> PathBuf {
    root().join("scenarios/recordings").join(name)
}

fn wireup(command: &str) -> Command {
    let mut wireup = Command::new(env!("CARGO_BIN_EXE_wireup"));
    wireup.current_dir(root()).env_clear().env("HOME", root().join("docs")).arg(command);
    wireup
}

fn explain(path: impl AsRef<Path>, args: &[&str]) -> Command {
    let mut command = wireup("explain");
    command.arg(path.as_ref()).args(args);
    command
}

/// The exit status, and stdout followed by stderr.
fn text(command: &mut Command) -> (i32, String) {
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

fn json(command: &mut Command) -> Value {
    let (status, output) = text(command.arg("--json"));
    let result: Value = serde_json::from_str(&output).unwrap_or_else(|_| panic!("{output}"));
    assert_eq!(status, i32::from(result["passed"] == false), "{output}");
    result
}

fn folder<N: AsRef<Path>, T: AsRef<[u8]>>(files: impl IntoIterator<Item = (N, T)>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.into_iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    folder
}

/// A recording's routes and one form of its addresses.
fn captures(name: &str, form: &str) -> TempDir {
    let names = fs::read_dir(recording(name))
        .unwrap()
        .map(|it| it.unwrap().file_name().into_string().unwrap());
    let wanted = names.filter(|file| file.ends_with(form) || file.contains(".route"));
    folder(wanted.map(|file| (file.clone(), fs::read(recording(name).join(file)).unwrap())))
}

fn flags(settings: &Value) -> Vec<&str> {
    settings
        .as_object()
        .unwrap()
        .iter()
        .flat_map(|(key, value)| ["--mca", key, value.as_str().unwrap()])
        .collect()
}

fn observed(name: &str) -> Value {
    serde_json::from_slice(&fs::read(recording(name).join("observed.json")).unwrap()).unwrap()
}

fn as_recorded(name: &str, args: &[&str]) -> Value {
    json(explain(recording(name), &flags(&observed(name)["mca"])).args(args))
}

#[track_caller]
fn assert_has(whole: &(impl ToString + ?Sized), part: &str) {
    assert!(whole.to_string().contains(part), "{}\nlacks: {part}", whole.to_string());
}

fn address_pairs(links: &Value) -> Vec<[&str; 2]> {
    let pairs = links
        .as_array()
        .unwrap()
        .iter()
        .map(|link| ["a_addr", "b_addr"].map(|end| link[end].as_str().unwrap()));
    let mut pairs: Vec<_> = pairs.map(|[a, b]| [a.min(b), a.max(b)]).collect();
    pairs.sort_unstable();
    pairs
}

#[test]
fn captures_give_the_recorded_outcome_and_a_fix_that_works_on_the_true_network() {
    let mut checked = 0;
    for entry in
        fs::read_dir(recording("")).unwrap().map(Result::unwrap).filter(|it| it.path().is_dir())
    {
        let name = &entry.file_name().into_string().unwrap();
        let observed = observed(name);
        if name.starts_with("random-")
            || observed["firewall"] != json!([])
            || UNSEEN.contains(&&**name)
        {
            continue;
        }
        let given = flags(&observed["mca"]);
        let [result, from_text] = [".addr.json", ".addr.txt"]
            .map(|form| json(&mut explain(captures(name, form).path(), &given)));
        assert_eq!(result, from_text, "{name}");
        for (profile, run) in PROFILES.into_iter().zip(observed["runs"].as_array().unwrap()) {
            let (verdict, case) = (&result["profiles"][profile], format!("{name}, {profile}"));
            // 5.x aborts at the SYN time-out, which a short watch does not reach.
            let unwatched = run["outcome"] == "hang"
                && run["long_wait"].is_null()
                && verdict["kind"] == "stall";
            let real = if run["long_wait"].is_null() { run } else { &run["long_wait"] };
            assert!(unwatched || verdict["outcome"] == real["outcome"], "{case}: {verdict}");
            if run["outcome"] == "connected" {
                assert_eq!(
                    address_pairs(&verdict["links"]),
                    address_pairs(&run["links"]),
                    "{case}"
                );
                assert_eq!(verdict["fix"], Value::Null, "{case}");
            } else {
                assert_eq!(
                    verdict["when"] == "first-message",
                    run["messages_delivered"] == "none",
                    "{case}"
                );
                assert_eq!(run_with(name, profile, &verdict["fix"]), "connected", "{case}");
            }
        }
        checked += 1;
    }
    assert!(checked >= 67, "{checked}");
}

/// The outcome of a recording's own scenario, with its true cabling and other settings.
fn run_with(name: &str, profile: &str, settings: &Value) -> Value {
    let (copy, scenario) = (
        captures(name, ".addr.json"),
        fs::read_to_string(recording(name).join("scenario.toml")).unwrap(),
    );
    let lines: Vec<String> = settings
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| format!("{key} = {value}\n"))
        .collect();
    let file = copy.path().join("fixed.toml");
    let rest = &scenario[scenario.find("[workload]").unwrap()..];
    fs::write(
        &file,
        format!("[protocol]\nname = \"tcp\"\n[protocol.mca]\n{}{rest}", lines.concat()),
    )
    .unwrap();
    json(wireup("run").arg(file).args(["--profile", profile]))["outcome"].clone()
}

#[test]
fn the_guilty_interface_is_named_and_the_fix_keeps_every_rail() {
    for (name, guilty, reverse, fix) in [
        ("docker0-same-address", "node0/docker0 node1/docker0", "hang", "10.1.0.0/24"),
        ("virbr0-same-address", "node0/virbr0 node1/virbr0", "hang", "10.1.0.0/24"),
        ("unequal-nics-extra-first", "node0/eth0", "connected", "10.1.0.0/24"),
        (
            "docker0-plus-two-rails",
            "node0/docker0 node1/docker0",
            "hang",
            "10.1.0.0/24,10.2.0.0/24",
        ),
        ("link-no-carrier", "node1/eth1", "hang", "10.1.0.0/24"),
        ("exclude-name-is-prefix", "node0/eth10", "unreachable", "10.2.0.0/24"),
    ] {
        let verdict = &as_recorded(name, &["--profile", "ompi-4"])["profiles"]["ompi-4"];
        assert_eq!(verdict["guilty"], json!(guilty.split(' ').collect::<Vec<_>>()), "{name}");
        assert_eq!(verdict["reverse_outcome"], reverse, "{name}");
        assert_eq!(verdict["fix"], json!({ "btl_tcp_if_include": fix }), "{name}");
    }
    let nine =
        &as_recorded("nine-rails-public-last", &["--profile", "ompi-4"])["profiles"]["ompi-4"];
    assert_eq!(nine["remedy"]["rails"].as_array().unwrap().len(), 9);
}

#[test]
fn a_scenario_keeps_its_faults_and_each_kind_of_failure_is_told_apart() {
    let of = |name: &str, profile: &str| {
        json(&mut explain(recording(name).join("scenario.toml"), &["--profile", profile]))["profiles"][profile].clone()
    };
    for (name, profile, kind, when) in [
        ("firewall-reject", "ompi-5", "abort", "first-message"),
        ("firewall-drop-second-rail", "ompi-5", "stall", "first-message"),
        ("firewall-drop-second-rail", "ompi-4", "hang", "first-message"),
        ("mtu-mismatch", "ompi-4", "hang", "large-messages"),
    ] {
        let verdict = of(name, profile);
        assert_eq!([&verdict["kind"], &verdict["when"]], [kind, when], "{name}");
    }
    let one_way = of("firewall-drop-sender-only", "ompi-4");
    assert_eq!([&one_way["outcome"], &one_way["reverse_outcome"]], ["connected", "hang"]);
    let limited =
        &json(&mut explain("scenarios/limits/open-files.toml", &[]))["profiles"]["ompi-4"];
    assert_eq!([&limited["when"], &limited["fix"]], [&json!("scenario"), &Value::Null]);
}

#[test]
fn luck_upgrades_and_idle_rails_are_warned_of() {
    for (name, warning) in [
        ("unequal-nics-extra-first", "works by luck if node1 sends first"),
        ("include-cidr-matches-nothing", "no interface matches 10.99.0.0/24"),
        ("three-hosts-one-docker0", "no filter leaves out node1/docker0"),
        (
            "include-by-name-crossed",
            "node0/eth0 really leave by node0/eth1, and with rp_filter = 1",
        ),
        ("dual-stack-one-host", "an upgrade to 5.0 would break the job"),
        ("two-nics-one-subnet", "idle rail is up and carries nothing: node0/eth1 - node1/eth1"),
    ] {
        assert_has(&as_recorded(name, &["--profile", "ompi-4"])["warnings"], warning);
    }
    assert_eq!(as_recorded("two-rails", &[])["warnings"], json!([]));
    let crossed = as_recorded("include-by-name-crossed", &[]);
    let pick = &crossed["profiles"]["ompi-4"]["pairs"][0];
    assert_eq!([&pick["from"], &pick["carried_by"][0]], ["node0/eth0", "node0/eth1"]);
}

#[test]
fn the_size_of_the_job_is_held_against_the_limits() {
    let warnings = |ranks, per_host| {
        as_recorded("two-rails", &["--ranks", ranks, "--ranks-per-host", per_host])["warnings"]
            .clone()
    };
    assert_eq!(warnings("256", "32"), json!([]));
    let large = warnings("4096", "64");
    for part in ["a rank needs about 8096", "up to 258048 on each address", "up to 8064 dials"] {
        assert_has(&large, part);
    }
}

#[test]
fn flags_override_the_environment_and_that_the_files() {
    let home = folder([(
        "mca-params.conf",
        "\u{feff}# site\r\npml = ob1\r\nbtl_tcp_if_exclude = lo,mgmt0,docker0\r\n",
    )]);
    let conf = home.path().join("mca-params.conf");
    let with_file =
        || explain(recording("docker0-same-address"), &["--mca-file", conf.to_str().unwrap()]);
    assert_eq!(json(&mut with_file())["passed"], true);

    let variable = ("OMPI_MCA_btl_tcp_if_exclude", "lo,mgmt0");
    let result =
        json(with_file().envs([variable, ("OMPI_MCA_orte_precondition_transports", "secret")]));
    // An include list would clash with the exclude list that stays in the environment.
    assert_eq!(
        result["profiles"]["ompi-4"]["remedy"]["flags"],
        "--mca btl_tcp_if_exclude lo,mgmt0,docker0"
    );
    assert!(!result.to_string().contains("secret"));
    for args in [&["--mca", "btl_tcp_if_exclude", "lo,docker0"][..], &["--ignore-environment"]] {
        assert_eq!(json(with_file().envs([variable]).args(args))["passed"], true);
    }

    fs::create_dir(home.path().join(".openmpi")).unwrap();
    fs::rename(&conf, home.path().join(".openmpi/mca-params.conf")).unwrap();
    let both = text(
        explain(recording("two-rails"), &["--mca", "btl_tcp_if_include", "eth0"])
            .env("HOME", home.path()),
    );
    assert_has(&both.1, "are both set");
}

#[test]
fn the_saved_scenario_reproduces_the_verdict() {
    let out = tempfile::tempdir().unwrap();
    let file = out.path().join("job.toml");
    for (name, outcome) in [("docker0-same-address", "hang"), ("routed-subnets", "connected")] {
        let result = as_recorded(name, &["--out", file.to_str().unwrap()]);
        assert_has(&result["confirm"], &format!("wireup real {} --profile ompi-4", file.display()));
        assert_eq!(json(wireup("run").arg(&file))["outcome"], outcome);
        assert_eq!(json(&mut explain(&file, &[]))["profiles"], result["profiles"]);
    }
}

#[test]
fn a_saved_scenario_is_not_named_like_a_flag() {
    let out = tempfile::tempdir().unwrap();
    let result = json(explain(recording("two-rails"), &["--out=-job.toml"]).current_dir(&out));
    assert_has(&result["confirm"], "wireup real ./-job.toml --profile");
}

fn thousand_hosts(odd: &str) -> TempDir {
    folder((0..1000).map(|n| {
        let (host, high, low) = (format!("{}.{}", n / 250, n % 250 + 1), 100 + n / 250, n % 250);
        let usual = format!("eth0 UP 10.1.{host}/16\nib0 UP 10.2.{host}/16\n");
        let own = if n == 517 { odd.replace("HOST", &host) } else { usual };
        (
            format!("node{n:03}.addr.txt"),
            format!("lo UNKNOWN 127.0.0.1/8\n{own}cni0 UP 10.{high}.{low}.1/24\n"),
        )
    }))
}

#[test]
fn the_odd_host_among_a_thousand_is_named() {
    for (odd, difference) in [
        ("eth0 UP 10.1.HOST/16\nib0 DOWN 10.2.HOST/16\n", "has ib0 without carrier"),
        ("ib0 UP 10.2.HOST/16\n", "lacks eth0 on 10.1.0.0/16"),
        ("eth0 UP 10.1.HOST/16\nib0 UP 10.2.HOST/24\n", "has ib0 on 10.2.2.0/24"),
    ] {
        let args = ["--profile", "ompi-4", "--mca", "btl_tcp_if_exclude", "lo,cni0"];
        let result = json(&mut explain(thousand_hosts(odd).path(), &args));
        let [usual, odd] = &result["classes"].as_array().unwrap()[..] else {
            panic!("{}", result["classes"])
        };
        assert_eq!(
            (usual["hosts"].as_array().unwrap().len(), &odd["hosts"]),
            (999, &json!(["node517"]))
        );
        assert_has(&odd["differences"], difference);
        assert_eq!(result["profiles"]["ompi-4"]["odd_host"], "node517");
        assert!(result["profiles"]["ompi-4"]["fix"].is_object());
    }
}

#[test]
fn files_are_read_as_people_save_and_name_them() {
    let read = |host| {
        fs::read_to_string(recording("docker0-same-address").join(format!("node{host}.addr.txt")))
            .unwrap()
    };
    let utf16 = |text: String| {
        format!("\u{feff}{}", text.replace('\n', "\r\n"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect()
    };
    let pdsh: String = (0..2)
        .flat_map(|host| {
            read(host).lines().map(|line| format!("node{host}: {line}\n")).collect::<Vec<_>>()
        })
        .collect();
    let saved = folder([
        ("node0.ADDR.TXT", utf16(read(0))),
        ("node1.addr.txt.txt", [b"R\xe9seau\n", read(1).as_bytes()].concat()),
        ("._node0.addr.txt", vec![0, 5, 22]),
        ("node0.log", read(0).into()),
        ("node1.out", read(1).into()),
        (
            "all.txt",
            format!("{pdsh}node2: ssh: connect to host node2 port 22: No route to host\n").into(),
        ),
    ]);
    let expected = &as_recorded("docker0-same-address", &[])["profiles"];
    let at = |name| saved.path().join(name);
    assert_eq!(&json(&mut explain(saved.path(), &EXCLUDE))["profiles"], expected);
    assert_eq!(
        &json(explain(at("node1.out"), &EXCLUDE).arg(at("node0.log")))["profiles"],
        expected
    );
    let piped = json(explain("-", &EXCLUDE).stdin(fs::File::open(at("all.txt")).unwrap()));
    assert_eq!(&piped["profiles"], expected);
    assert_has(&piped["warnings"], "no capture from node2");
    assert_has(&piped["assumptions"], "No routes were captured");
    let alone = json(&mut explain(at("node0.log"), &EXCLUDE));
    assert_eq!(
        alone["profiles"]["ompi-4"]["guilty"],
        json!(["node0-peer/docker0", "node0/docker0"])
    );
}

#[test]
fn hosts_with_a_single_address_reach_each_other_through_their_gateway() {
    let host = |n| {
        format!(
            "lo UNKNOWN 127.0.0.1/8\nens4 UP 10.128.0.{n}/32\ndefault via 10.128.0.1 dev ens4\n10.128.0.1 dev ens4 scope link\n"
        )
    };
    let result =
        json(&mut explain(folder([("a.addr.txt", host(2)), ("b.addr.txt", host(3))]).path(), &[]));
    assert_eq!(result["passed"], true);
    assert_has(&result["assumptions"], "A gateway that was not captured (10.128.0.1)");
}

#[test]
fn a_name_from_a_capture_stays_text_in_the_line_to_paste() {
    let host = |n| {
        format!("lo UNKNOWN 127.0.0.1/8\ne$(id) UP 2001:db8::{n}/64\ndocker0 DOWN 172.17.0.1/16\n")
    };
    let (_, summary) =
        text(&mut explain(folder([("a.addr.txt", host(1)), ("b.addr.txt", host(2))]).path(), &[]));
    assert_has(&summary, "mpirun --mca btl_tcp_if_include 'e$(id)' ...");
}

#[test]
fn bad_input_exits_with_2_and_names_its_cause() {
    let sound = recording("two-rails");
    let (empty, routes) =
        (folder([("notes.txt", "")]), folder([("n1.route.txt", "default dev eth0")]));
    let scenario =
        folder([("job.toml", fs::read(root().join("scenarios/interfaces/docker0.toml")).unwrap())]);
    let scenario = scenario.path().join("job.toml");
    for (mut command, cause) in [
        (explain(empty.path(), &[]), "there is no capture in"),
        (explain(routes.path(), &[]), "routes for n1, but no addresses"),
        (explain("nowhere", &[]), "cannot read nowhere"),
        (explain("scenarios/cts/iwarp.toml", &[]), "only Open MPI's TCP transport"),
        (explain(&scenario, &["--out", scenario.to_str().unwrap()]), "would overwrite the input"),
        (explain(&sound, &["--profile", "ompi4"]), "did you mean `ompi-4`"),
        (
            explain(&sound, &["--mca", "btl_tcp_if_exlude", "lo"]),
            "did you mean `btl_tcp_if_exclude`",
        ),
        (explain(&sound, &["--mca", "btl_tcp_if_include", "eth0, eth1"]), "has a space"),
        (explain(&sound, &["--mca", "btl_tcp_if_include", "10.1.0.0"]), "nor a subnet"),
    ] {
        let (status, message) = text(&mut command);
        assert_has(&message, cause);
        assert_eq!(status, 2, "{message}");
    }
}

#[test]
fn collect_writes_a_capture_of_this_host() {
    let out = tempfile::tempdir().unwrap();
    let hosts = out.path().join("hosts");
    assert_eq!(text(wireup("collect").arg("--out").arg(&hosts).args(["--name", "../n1"])).0, 0);
    let file: Value =
        serde_json::from_slice(&fs::read(hosts.join("_.._n1.wireup.json")).unwrap()).unwrap();
    assert_eq!(
        [&file["format"], &file["interfaces"][0]["addresses"][0]["net"]],
        [&json!(1), &json!("127.0.0.1/8")]
    );
    assert!(file["limits"]["open_files"].as_u64() > Some(0));
    assert_has(&json(&mut explain(&hosts, &[]))["classes"], "n1");
}

#[test]
fn collected_files_of_format_1_stay_readable() {
    let result = json(&mut explain("cli/tests/collected", &["--ranks", "2000"]));
    assert_eq!(result["profiles"]["ompi-4"]["guilty"], json!(["node0/docker0", "node1/docker0"]));
    assert_has(&result["warnings"], "the limit is 1000 on node0, node1");
    assert!(!result["assumptions"].to_string().contains("rp_filter is off"));
}

#[test]
fn the_manual_shows_what_its_command_prints() {
    let (status, summary) =
        text(&mut explain("scenarios/recordings/docker0-same-address", &EXCLUDE));
    assert_eq!(status, 1);
    assert_has(&fs::read_to_string(root().join("docs/explain.md")).unwrap(), &summary);
}

/// Hosts `n1` and up, each with loopback and what `more` gives for its number.
fn hosts(count: u32, more: impl Fn(u32) -> String) -> TempDir {
    folder(
        (1..=count)
            .map(|n| (format!("n{n}.addr.txt"), format!("lo UNKNOWN 127.0.0.1/8\n{}", more(n)))),
    )
}

#[test]
fn a_fix_takes_neither_a_bmc_link_nor_a_tunnel_for_a_rail() {
    for (name, net, include) in [
        ("usb0", "169.254.7", "10.1.0.0/24"),
        ("enp0s20f0u1u6", "169.254.7", "10.1.0.0/24"),
        ("tun0", "10.8.0", "10.1.0.0/24"),
        ("enp1s0f0np0", "169.254.7", "10.1.0.0/24,169.254.7.0/24"),
        ("usb0", "10.8.0", "10.1.0.0/24,10.8.0.0/24"),
    ] {
        let hosts = hosts(2, |n| {
            format!("eth0 UP 10.1.0.{n}/24\n{name} UP {net}.{n}/24\ndocker0 UP 172.17.0.1/16\n")
        });
        let result = json(&mut explain(&hosts, &["--profile", "ompi-4"]));
        assert_eq!(result["profiles"]["ompi-4"]["fix"]["btl_tcp_if_include"], include, "{name}");
    }
}

#[test]
fn a_made_up_peer_has_the_same_bmc_address_and_is_in_no_node_list() {
    let host = hosts(1, |_| "eth0 UP 10.1.0.1/24\nidrac UP 169.254.1.2/24\n".into());
    let result = json(&mut explain(&host, &[]));
    assert_eq!(result["profiles"]["ompi-4"]["guilty"], json!(["n1-peer/idrac", "n1/idrac"]));
    assert_has(&result["assumptions"], "(idrac) leads only to the host's own BMC");
    assert_eq!(result["confirm"], "srun -N 2 -n 2 wireup real cluster.toml --profile ompi-4");
}

#[test]
fn what_may_overturn_a_verdict_comes_right_after_it() {
    let points = hosts(2, |n| format!("eth0 UP 10.1.0.{n}/32\n"));
    assert_has(&text(&mut explain(&points, &[])).1, "must change.\n\nBut\n  - Routes are missing");
    let sound = hosts(2, |n| format!("eth0 UP 10.1.0.{n}/24\n"));
    assert_has(
        &text(&mut explain(&sound, &["--mca", "pml", "ucx"])).1,
        "CONNECTS.\n\nBut\n  - With pml set to ucx",
    );
    assert_eq!(json(&mut explain(&sound, &[]))["caveats"], json!([]));
}

#[test]
fn a_mistyped_address_that_connects_by_a_detour_is_the_pair_to_confirm() {
    let hosts = hosts(8, |n| {
        let net = if n == 5 { "10.20.0" } else { "10.2.0" };
        format!(
            "eth0 UP 10.1.0.{n}/24\nib0 UP {net}.{n}/24\ndefault via 10.1.0.254 dev eth0\n10.1.0.0/24 dev eth0\n{net}.0/24 dev ib0\n"
        )
    });
    let result = json(&mut explain(&hosts, &["--profile", "ompi-4"]));
    assert_has(&result["confirm"], "--nodelist=n1,n5 ");
    assert_has(&result["warnings"], "between n1 and n5, packets from");
}

#[test]
fn warnings_and_differences_say_what_matters() {
    let login = hosts(2, |n| {
        format!("eth0 UP 10.1.0.{n}/24\n{}", ["", "ib0 UP 10.2.0.1/24\n"][n as usize % 2])
    });
    let include = ["--mca", "btl_tcp_if_include", "10.1.0.0/24,10.2.0.0/24"];
    assert_eq!(json(&mut explain(&login, &include))["warnings"], json!([]));
    let huge = ["--ranks", "9000", "--ranks-per-host", "1"];
    assert_has(&json(&mut explain(&login, &huge))["warnings"], "Open MPI asks for no more");

    let cut = hosts(2, |n| format!("eth0 UP 10.1.0.{n}/24\ndefault via 10.1.0.254 dev eth0\n"));
    assert_has(
        &json(&mut explain(&cut, &[]))["warnings"],
        "only a default route was captured on n1, n2",
    );

    let mtus = folder([9000, 9000, 1500, 4000].iter().zip(1..).map(|(mtu, n)| {
        (
            format!("n{n}.addr.txt"),
            format!("2: eth0: <UP,LOWER_UP> mtu {mtu}\n inet 10.1.0.{n}/24\n"),
        )
    }));
    let classes = &json(&mut explain(&mtus, &[]))["classes"];
    assert_eq!(classes[1]["differences"], json!(["has eth0 with MTU 1500 and not 9000"]));
    assert_eq!(classes[2]["differences"], json!(["has eth0 with MTU 4000"]));
}

#[test]
fn launchers_output_loses_no_host_in_silence() {
    let read = |paste: &str| {
        text(&mut explain(folder([("all.txt", paste)]).path().join("all.txt"), &["--json"]))
    };
    let two = "n1: eth0 UP 10.1.0.1/24\nn2: eth0 UP 10.1.0.2/24\n";
    for complaint in [
        "pdsh@head: n3: connect: timed out",
        "clush: n3: exited with exit code 255",
        "srun: error: n3: task 2: Exited",
    ] {
        let (_, told) = read(&format!("{two}{complaint}\n{}\n", complaint.replace("n3", "n2")));
        assert_has(&told, "no capture from n3, only");
        assert_eq!(told.matches("no capture").count(), 1, "{told}");
    }

    let block =
        |hosts: &str, output: &str| format!("{0}\n{hosts}\n{0}\n{output}\n", "-".repeat(15));
    let two = block("n1", "eth0 UP 10.1.0.1/24") + &block("n2", "eth0 UP 10.1.0.2/24");
    let (status, told) = read(
        &(two.clone()
            + &block("n[3-4] (2)", "sh: ip: not found")
            + &block("n1", "10.1.0.0/24 dev eth0")),
    );
    assert_eq!(status, 0, "{told}");
    assert_has(&told, "no capture from n[3-4], only: sh: ip: not found");
    assert_has(&told, "reaches only its own subnets (n2)");
    let (status, told) = read(&(two + &block("n[1-2] (2)", "default via 10.1.0.254 dev eth0")));
    assert_eq!(status, 2);
    assert_has(&told, "shared by the hosts n[1-2]");

    let task = |task: u32| format!("{task}: n{0}\n{task}: eth0 UP 10.1.0.{0}/24\n", task / 2 + 1);
    assert_has(&read(&(0..4).map(task).collect::<String>()).1, r#""hosts":["n1","n2"]"#);
}
