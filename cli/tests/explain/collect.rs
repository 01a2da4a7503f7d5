//! `wireup collect` and its files.

use super::*;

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
    assert_eq!(file["interfaces"][0]["index"], 1);
    assert!(file["rules"].is_array() && file["firewall"]["listings"].is_array(), "{file}");
    // Its verdict rests on this host's network, and on the rights of whoever runs the test.
    let (_, output) = text(&mut explain(&hosts, &["--json"]));
    assert_has(&serde_json::from_str::<Value>(&output).unwrap()["classes"], "n1");
}

/// The two hosts of the first release's files, with more keys.
fn collected_with(more: impl Fn(&str) -> Value) -> TempDir {
    folder(["node0", "node1"].map(|host| {
        let name = format!("{host}.wireup.json");
        let stored = fs::read(root().join("cli/tests/collected").join(&name)).unwrap();
        let mut file: Value = serde_json::from_slice(&stored).unwrap();
        file.as_object_mut().unwrap().extend(more(host).as_object().unwrap().clone());
        (name, file.to_string())
    }))
}

const NO_DOCKER: [&str; 3] = ["--mca", "btl_tcp_if_exclude", "lo,docker0"];

#[test]
fn a_firewall_that_could_not_be_read_is_doubt_until_a_file_shows_it() {
    let hosts = collected_with(|host| {
        let unread = (host == "node1").then_some("only root may list it");
        json!({ "firewall": { "listings": [], "unread": unread } })
    });
    let (status, output) = text(&mut explain(&hosts, &NO_DOCKER));
    assert_eq!(status, 4, "{output}");
    assert_has(&output, "ssh node1 sudo nft list ruleset");
    // No rule could mend docker0.
    assert_eq!(text(&mut explain(&hosts, &[])).0, 1);
    let closed = "*filter\n:INPUT DROP [0:0]\nCOMMIT\n";
    for (rules, status) in [("", 0), (closed, 1)] {
        fs::write(hosts.path().join("node1.nft.txt"), rules).unwrap();
        assert_eq!(text(&mut explain(&hosts, &NO_DOCKER)).0, status, "{rules}");
    }
}

#[test]
fn the_installed_release_names_its_profile_and_a_mix_is_told() {
    let with = |other: &str| {
        let release = |host: &str| if host == "node0" { "4.1.4" } else { other }.to_owned();
        let hosts = collected_with(
            |host| json!({ "installed": [{ "software": "Open MPI", "release": release(host) }] }),
        );
        json(&mut explain(&hosts, &NO_DOCKER))
    };
    assert_has(&with("4.1.4")["assumptions"], "`--profile ompi-4` is the verdict");
    assert_has(&with("5.0.3")["caveats"], "4.1.4 on node0; 5.0.3 on node1");
}

#[test]
fn a_scenario_and_a_folder_take_a_firewall_as_its_tools_list_it() {
    let scenario = "protocol = { name = 'tcp', profile = 'ompi-4' }\n[[hosts]]\nname = 'n'\ncount = 2\n\
        interfaces = [{ name = 'NIC', addrs = ['10.0.0.1/24'] }]\nruleset = 'rules'";
    for (listing, open) in [
        ("firewalld.nft.txt", "ib0"),
        ("firewalld.nft.json", "ib0"),
        ("ufw.iptables.txt", "ib0"),
        ("site.nft.txt", "wg0"),
    ] {
        let rules = fs::read_to_string(root().join("sim/tests/firewalls").join(listing)).unwrap();
        for (nic, status) in [(open, 0), ("eth0", 1)] {
            let files =
                folder([("job.toml", scenario.replace("NIC", nic)), ("rules", rules.clone())]);
            let (ran, output) = text(wireup("run").arg(files.path().join("job.toml")));
            assert_eq!(ran, status, "{listing} {nic} {output}");
            let pasted =
                hosts(2, |n| format!("{nic} UP 10.0.0.{n}/24\n$ sudo list-rules\n{rules}"));
            let (explained, output) = text(&mut explain(&pasted, &["--no-mpirun"]));
            assert_eq!(explained, status, "{listing} {nic} {output}");
        }
    }
}

#[test]
fn collected_files_of_format_1_stay_readable() {
    let result = json(&mut explain("cli/tests/collected", &["--ranks", "2000"]));
    assert_eq!(result["profiles"]["ompi-4"]["guilty"], json!(["node0/docker0", "node1/docker0"]));
    assert_has(&result["warnings"], "the limit is 1000 on node0, node1");
    assert!(!result["assumptions"].to_string().contains("rp_filter is off"));
}
