//! Captures and settings as people give them.

use super::*;

#[test]
fn flags_override_the_environment_and_that_the_files() {
    let home = folder([(
        "mca-params.conf",
        "\u{feff}# site\npml = ob1\nbtl_tcp_if_exclude = lo,mgmt0,docker0\n",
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
        (explain("scenarios/cts/iwarp.toml", &[]), "only software that connects over TCP"),
        (explain(&scenario, &["--out", scenario.to_str().unwrap()]), "would overwrite the input"),
        (explain(&sound, &["--profile", "ompi4"]), "did you mean `ompi-4`"),
        (
            explain(&sound, &["--mca", "btl_tcp_if_exlude", "lo"]),
            "did you mean `btl_tcp_if_exclude`",
        ),
        (explain(&sound, &["--mca", "btl_tcp_if_include", "eth0, eth1"]), "has a space"),
        (explain(&sound, &["--mca", "btl_tcp_links", "many"]), "not a value for btl_tcp_links"),
    ] {
        let (status, message) = text(&mut command);
        assert_has(&message, cause);
        assert_eq!(status, 2, "{message}");
    }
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
