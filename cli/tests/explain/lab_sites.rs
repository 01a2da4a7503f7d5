//! What real Open MPI did on the networks of `lab/sites.toml`, as `lab/sites.py` recorded it.

use super::*;

#[test]
fn each_site_is_predicted_from_its_captures_and_agrees_with_its_log() {
    let mut runs = 0;
    for site in fs::read_dir(root().join("cli/tests/sites")).unwrap() {
        let site = site.unwrap().path();
        let files = fs::read_dir(&site).unwrap().map(|file| file.unwrap().path());
        let captures: Vec<PathBuf> =
            files.filter(|it| it.to_string_lossy().ends_with(".wireup.json")).collect();
        let observed: Value =
            serde_json::from_slice(&fs::read(site.join("observed.json")).unwrap()).unwrap();
        for (profile, run) in observed.as_object().unwrap() {
            // A log can turn "connects" into "cannot tell", but cannot make a failure of it.
            let mut question =
                explain(site.join(format!("{profile}.log")), &["--json", "--profile", profile]);
            question
                .args(&captures)
                .arg("--")
                .arg(fs::read_to_string(site.join("command.txt")).unwrap());
            let (_, output) = text(&mut question);
            let result: Value =
                serde_json::from_str(&output).unwrap_or_else(|_| panic!("{output}"));
            let verdict = &result["profiles"][profile];
            let outcome = match verdict["kind"].as_str() {
                None => "connected",
                // The lab does not wait for a stall to end.
                Some("stall") => "hang",
                Some(kind) => kind,
            };
            let started = verdict["stage"].is_null() || verdict["stage"] == "messages";
            let name = format!("{} {profile}", site.display());
            assert_eq!(json!({ "outcome": outcome, "started": started }), *run, "{name}");
            let has_no_fix =
                outcome == "connected" || site.ends_with("head-masquerades-its-own-traffic");
            assert_eq!(verdict["remedy"].is_null(), has_no_fix, "{name}");
            for logged in
                result["logs"].as_array().unwrap().iter().filter(|it| it["severity"] == "failure")
            {
                assert_eq!(logged["agreement"][profile], "agrees", "{name}: {logged}");
            }
            runs += 1;
        }
    }
    assert_eq!(runs, 70);
}

/// Crossed pairs would get past the rule under 4.1, since each has only one address that it names.
#[test]
fn a_fix_keeps_off_a_blocked_rail() {
    let site = root().join("cli/tests/sites/dropped-before-routing");
    let mut question = explain(site.join("node0.wireup.json"), &["--profile", "ompi-4"]);
    let result = json(question.arg(site.join("node1.wireup.json")));
    assert_eq!(
        result["profiles"]["ompi-4"]["fix"],
        json!({ "btl_tcp_if_include": "172.20.0.0/24" })
    );
}

#[test]
fn a_firewall_that_drops_loopback_is_a_hang_and_no_stall() {
    let site = root().join("cli/tests/sites/loopback-is-forgotten");
    let captures = ["node0", "node1"].map(|host| site.join(format!("{host}.wireup.json")));
    let mut command = explain(&captures[0], &["--profile", "ompi-5"]);
    let result = json(command.arg(&captures[1]));
    let verdict = &result["profiles"]["ompi-5"];
    assert_eq!([&verdict["kind"], &verdict["outcome"]], ["hang"; 2]);
}
