//! The verdicts and fixes for the recorded networks.

use super::*;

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
fn the_saved_scenario_reproduces_the_verdict() {
    let out = tempfile::tempdir().unwrap();
    let file = out.path().join("job.toml");
    for (name, outcome) in [("docker0-same-address", "hang"), ("routed-subnets", "connected")] {
        let result = as_recorded(name, &["--force", "--out", file.to_str().unwrap()]);
        assert_has(&result["confirm"], &format!("wireup real {} --profile ompi-4", file.display()));
        assert_eq!(json(wireup("run").arg(&file))["outcome"], outcome);
        assert_eq!(json(&mut explain(&file, &[]))["profiles"], result["profiles"]);
    }
}

#[test]
fn the_manual_shows_what_its_command_prints() {
    let (status, summary) =
        text(&mut explain("scenarios/recordings/docker0-same-address", &EXCLUDE));
    assert_eq!(status, 1);
    assert_has(&fs::read_to_string(root().join("docs/guides/explain.md")).unwrap(), &summary);
}
