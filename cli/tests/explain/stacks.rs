//! Gloo, NCCL and UCX: the recordings, how the stack is told, its variables and its fixes.

use super::*;

const A: &str = "lo UNKNOWN 127.0.0.1/8\neth0 UP 10.1.0.1/24\n";
const B: &str = "lo UNKNOWN 127.0.0.1/8\neth0 UP 10.1.0.2/24\n";

/// Each folder with each of its profiles and what that did.
fn recorded() -> Vec<(PathBuf, String, Value)> {
    let mut all = Vec::new();
    for folder in root().join("cli/tests/stacks").read_dir().unwrap().map(|it| it.unwrap().path()) {
        let Ok(text) = fs::read_to_string(folder.join("observed.json")) else { continue };
        let runs: serde_json::Map<_, _> = serde_json::from_str(&text).unwrap();
        let runs = runs.into_iter().filter(|(_, run)| run.is_object());
        all.extend(runs.map(|(profile, run)| (folder.clone(), profile, run)));
    }
    assert_eq!(all.len(), 108);
    all
}

fn stack(name: &str) -> PathBuf {
    root().join("cli/tests/stacks").join(name)
}

fn pair(more: &[(&str, &str)]) -> TempDir {
    folder([("a.txt", A), ("b.txt", B)].iter().chain(more).copied())
}

fn profiles(result: &Value) -> String {
    result["profiles"].as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ")
}

#[test]
fn every_recording_is_predicted_and_has_a_fix_if_a_setting_cured_it() {
    for (folder, profile, run) in recorded() {
        let name = folder.file_name().unwrap().to_str().unwrap();
        let scenario = root().join(format!("scenarios/stacks/{name}.toml"));
        let result = json(&mut explain(
            if scenario.exists() { &scenario } else { &folder },
            &["--profile", &profile],
        ));
        let verdict = &result["profiles"][&profile];
        if let Some(chosen) = run.get("chosen") {
            assert_eq!(verdict["chosen"], *chosen, "{name}, {profile}");
            continue;
        }
        let outcome = match verdict["kind"].as_str() {
            None => "connected",
            Some("abort") => "error",
            Some("hang" | "stall") => "hang",
            Some(other) => other,
        };
        assert_eq!(run["outcomes"], json!([outcome]), "{name}, {profile}");
        assert_eq!(
            verdict["stage"] == "rendezvous",
            run["stage"] == "rendezvous",
            "{name}, {profile}"
        );
        assert!(
            run["fix"].is_null()
                || verdict["remedy"]["open"].is_null() && verdict["fix"].is_object(),
            "{name}, {profile}"
        );
    }
}

#[test]
fn the_logs_of_a_recording_show_its_failure_and_agree_with_its_prediction() {
    let mut failures = 0;
    for (folder, profile, run) in recorded() {
        let logs = folder.join("logs").join(&profile);
        let name = format!("{}, {profile}", folder.display());
        if !logs.exists()
            || root()
                .join("scenarios/stacks")
                .join(folder.file_name().unwrap())
                .with_extension("toml")
                .exists()
        {
            continue;
        }
        let result = json(explain(&folder, &["--profile", &profile]).arg(&logs));
        let all = result["logs"].as_array().unwrap();
        let failed: Vec<_> = all.iter().filter(|it| it["severity"] == "failure").collect();
        let lacks_interface =
            run["chosen"].as_object().is_some_and(|it| it.values().any(Value::is_null));
        let has_failed =
            lacks_interface || run["outcomes"].as_array().is_some_and(|it| it[0] != "connected");
        assert_eq!(!failed.is_empty(), has_failed, "{name}: {all:?}");
        assert!(
            !has_failed || failed.iter().any(|it| it["agreement"][&profile] == "agrees"),
            "{name}: {all:?}"
        );
        failures += usize::from(has_failed);
    }
    assert!(failures >= 39, "{failures}");
}

#[test]
fn a_refusal_at_a_good_address_echoes_the_failure_of_another_rank_under_any_prefix() {
    let logs = stack("ucx-three-hosts-chain/logs/ucx-1.13");
    for prefix in
        ["", "[rank1]: ", " 12: ", "[1,0]<stderr>:", "[default0]:", "2027-01-04 10:00:00 "]
    {
        let read = |name: &str| fs::read_to_string(logs.join(name)).unwrap();
        let lines: String = (read("node0.log") + &read("node1.log"))
            .lines()
            .map(|it| format!("{prefix}{it}\n"))
            .collect();
        let result = json(&mut explain(folder([("job.log", lines)]).path().join("job.log"), &[]));
        let dials =
            result["logs"].as_array().unwrap().iter().filter(|it| it["name"] == "ucx-dial-failed");
        let told: Vec<_> =
            dials.map(|it| json!([it["severity"], it["host"], it["dialled"]])).collect();
        assert_eq!(
            told,
            [json!(["failure", "node1", "10.2.0.1"]), json!(["echo", "node0", "10.1.0.2"])],
            "{prefix:?}"
        );
    }
}

#[test]
fn a_log_passes_only_if_every_rank_says_that_it_connected() {
    let done = |rank| {
        format!(
            "g{rank}:8:9 [0] NCCL INFO comm 0x55 rank {rank} nranks 2 cudaDev 0 - Init COMPLETE\n"
        )
    };
    let closed = "g1:8:9 [0] NCCL WARN socketProgress: Connection closed by remote peer g0<41>\n";
    for (log, status) in
        [(done(0) + &done(1), 0), (done(0) + &done(0), 4), (done(0) + &done(1) + closed, 4)]
    {
        let (actual, output) =
            text(&mut explain(folder([("job.log", &log)]).path().join("job.log"), &[]));
        assert_eq!(actual, status, "{log}{output}");
    }
}

#[test]
fn the_stack_is_told_from_the_command_the_settings_or_the_log() {
    let open_mpi = PROFILES.join(" ");
    let plain = pair(&[]);
    for (args, expected) in [
        ("--env NCCL_SOCKET_IFNAME=eth0", "nccl nccl-2.21"),
        ("--env MASTER_ADDR=a", "gloo nccl nccl-2.21"),
        ("--json -- torchrun --nnodes 2 --master-addr a train.py", "gloo nccl nccl-2.21"),
        ("--json -- srun -N2 torchrun --nnodes 2 --master-addr a train.py --backend=gloo", "gloo"),
        ("--json -- srun -N2 --export=ALL,UCX_TLS=tcp ./app", "ucx ucx-1.13"),
        ("--json -- mpiexec -hosts a,b ./app", "ucx ucx-1.13"),
        ("--json -- srun -N2 ./app", &open_mpi),
        ("--json -- mpirun -H a,b -x NCCL_DEBUG=INFO ./app", &format!("nccl nccl-2.21 {open_mpi}")),
        ("--mca pml ucx", "ucx ucx-1.13"),
        ("--mca pml ucx --profile ompi-5", "ompi-5 ucx ucx-1.13"),
    ] {
        assert_eq!(
            profiles(&json(&mut explain(plain.path(), &args.split(' ').collect::<Vec<_>>()))),
            expected,
            "{args}"
        );
    }
    let logged =
        pair(&[("job.log", "RuntimeError: [device.cc:84] Unable to find address for: eth9\n")]);
    assert_eq!(profiles(&json(&mut explain(logged.path(), &[]))), "gloo");
    // A site's modules set such variables in every shell.
    assert_eq!(profiles(&json(explain(plain.path(), &[]).env("UCX_TLS", "tcp"))), open_mpi);
}

#[test]
fn pml_ucx_gets_the_answer_of_ucx_unless_the_launch_fails_first() {
    let bmc = |host| format!("{host}usb0 UP 192.168.7.2/24\n");
    let hosts = folder([("a.txt", bmc(A)), ("b.txt", bmc(B))]);
    let result = json(&mut explain(hosts.path(), &["--mca", "pml", "ucx"]));
    assert_eq!(result["profiles"]["ucx"]["fix"], json!({ "UCX_NET_DEVICES": "eth0" }));
    let result = json(&mut explain(
        hosts.path(),
        &["--mca", "pml", "ucx", "--mca", "oob_tcp_if_include", "ib9"],
    ));
    assert_eq!(result["profiles"]["ompi-4"]["stage"], "launch");
}

#[test]
fn what_was_not_captured_or_not_applied_gives_cannot_tell() {
    let kind = |hosts: &TempDir, args: &[&str]| {
        let result = json(&mut explain(hosts.path(), args));
        let verdict = result["profiles"].as_object().unwrap().values().next().unwrap();
        (verdict["kind"].clone(), verdict["settled_by"].as_str().unwrap_or_default().to_owned())
    };
    let (plain, script) =
        (pair(&[]), pair(&[("job.sh", "#!/bin/sh\nexport NCCL_SOCKET_IFNAME=$NIC\nsrun app\n")]));
    for (hosts, args, command) in [
        (&plain, &["--profile", "gloo"][..], "getent ahosts $(hostname)"),
        (&plain, &["--profile", "nccl", "--env", "MASTER_ADDR=login7"], "getent ahosts login7"),
        (&plain, &["--env", "UCX_NET_DEVICES=mlx5_0:1"], "ucx_info"),
        (&script, &[], "grep -ni NCCL_"),
    ] {
        let (kind, settled_by) = kind(hosts, args);
        assert!(kind == "unknown" && settled_by.contains(command), "{args:?}: {kind} {settled_by}");
    }
    assert_eq!(
        kind(&plain, &["--env", "GLOO_SOCKET_IFNAME=eth0", "--env", "MASTER_ADDR=a"]).0,
        Value::Null
    );
}

#[test]
fn variables_override_each_other_from_the_shell_up_to_the_flag() {
    let value = |files: &[(&str, &str)], args: &[&str]| {
        let hosts = pair(files);
        let result = json(
            explain(hosts.path(), &["--profile", "nccl", "--json"])
                .env("NCCL_SOCKET_IFNAME", "shell")
                .args(args),
        );
        result["settings"][0]["value"].clone()
    };
    let files = [
        ("a.env", "export NCCL_SOCKET_IFNAME='file'\r\n"),
        ("B.ENV.txt", "\u{feff}NCCL_SOCKET_IFNAME=file"),
    ];
    let command = ["--", "NCCL_SOCKET_IFNAME=command", "srun", "-N2", "app"];
    assert_eq!(value(&[], &[]), "shell");
    assert_eq!(value(&[], &["--ignore-environment"]), Value::Null);
    assert_eq!(value(&files, &[]), "file");
    assert_eq!(value(&files, &command), "command");
    assert_eq!(
        value(&files, &[&["--env", "NCCL_SOCKET_IFNAME=flag"], &command[..]].concat()),
        "flag"
    );
}

#[test]
fn a_fix_is_by_host_where_hosts_differ_and_may_be_a_line_of_etc_hosts() {
    let environment = |name| {
        json(&mut explain(stack(name), &["--profile", "gloo"]))["profiles"]["gloo"]["remedy"]["environment"].clone()
    };
    let by_host =
        json!({ "node0": ["GLOO_SOCKET_IFNAME=eno1"], "node1": ["GLOO_SOCKET_IFNAME=ens5"] });
    assert_eq!(environment("gloo-ifname-differs-per-host")["by_host"], by_host);
    assert_eq!(
        environment("gloo-hostname-loopback-one-host-net-192")["or_in_etc_hosts"],
        json!({ "node0": "192.168.1.10 node0" })
    );
    assert_eq!(environment("gloo-master-addr-localhost")["all"], json!(["MASTER_ADDR=10.1.0.1"]));
    let closed =
        json(&mut explain(stack("gloo-firewall-drop-but-master-port"), &["--profile", "gloo"]));
    assert_eq!(
        closed["profiles"]["gloo"]["remedy"]["open"],
        json!({ "first": 32768, "last": 60999, "hosts": ["node0", "node1"] })
    );
}

#[test]
fn the_saved_scenario_fails_as_the_captures_do_with_rank_0_where_the_store_is() {
    let hosts =
        pair(&[("hosts", "127.0.0.1 localhost\n10.1.0.1 a\n10.1.0.9 b\n"), ("b.hostname", "B\n")]);
    let saved = hosts.path().join("saved.toml");
    let result = json(
        explain(hosts.path(), &["--profile", "gloo", "--env", "MASTER_ADDR=10.1.0.2", "--out"])
            .arg(&saved),
    );
    assert!(result["assumptions"].to_string().contains("Rank 0 is on b."), "{result}");
    // It falls back to 127.0.0.1, which is the higher address, so it dials and nobody minds.
    assert_eq!(result["profiles"]["gloo"]["chosen"], json!({ "a": "eth0", "b": "lo" }));
    let run = json(wireup("run").arg(&saved));
    assert_eq!((&run["outcome"], &run["warnings"][0]["rank"]), (&json!("connected"), &json!(0)));
}

#[test]
fn one_odd_host_is_found_among_hundreds() {
    let capture = |at: u32| {
        let extra = if at == 137 { "ib0 UP 10.9.0.1/24\n" } else { "" };
        (format!("n{at:03}.txt"), format!("eth0 UP 10.1.{}.{}/16\n{extra}", at / 200, at % 200 + 1))
    };
    let hosts = folder((0..300).map(capture));
    let verdict = &json(&mut explain(hosts.path(), &["--profile", "nccl"]))["profiles"]["nccl"];
    assert_eq!(verdict["guilty"], json!(["n137/ib0"]));
    assert_eq!(verdict["fix"], json!({ "NCCL_SOCKET_IFNAME": "eth0" }));
}

#[test]
fn an_order_that_chance_decides_fails_and_says_so() {
    let path = root().join("scenarios/stacks/ucx-works-by-luck.toml");
    let verdict = &json(&mut explain(path, &["--profile", "ucx-1.13"]))["profiles"]["ucx-1.13"];
    assert_eq!((&verdict["kind"], &verdict["by_chance"]), (&json!("abort"), &json!(true)));
    assert_eq!(verdict["fix"], json!({ "UCX_NET_DEVICES": "eth0,eth1" }));
}

#[cfg(target_os = "linux")]
#[test]
fn collect_stores_the_variables_that_a_stack_reads_and_no_others() {
    let out = tempfile::tempdir().unwrap();
    let variables = [
        ("NCCL_SOCKET_IFNAME", "eth0"),
        ("NCCL_TOKEN", "secret"),
        ("API_KEY", "secret"),
        ("MASTER_ADDR", "localhost"),
    ];
    assert_eq!(
        text(wireup("collect").envs(variables).args(["--name", "a", "--out"]).arg(out.path())).0,
        0
    );
    let stored = fs::read_to_string(out.path().join("a.wireup.json")).unwrap();
    let capture: Value = serde_json::from_str(&stored).unwrap();
    assert_eq!(capture["env"], json!({ "NCCL_SOCKET_IFNAME": "eth0", "MASTER_ADDR": "localhost" }));
    assert!(
        !stored.contains("secret")
            && capture["names"]["localhost"].to_string().contains("127.0.0.1")
    );
    assert!(capture["names"][capture["hostname"].as_str().unwrap().to_lowercase()].is_array());
}
