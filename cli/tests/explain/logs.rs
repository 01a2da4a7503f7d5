//! A job's log, alone and beside captures.

use super::*;

const DIAL: &str = "\
[1,0]<stderr>:WARNING: Open MPI failed to TCP connect to a peer MPI process.  This
[1,0]<stderr>:  Local host: n1
[1,0]<stderr>:  Message:    connect() to 10.2.0.2:1024 failed
[1,0]<stderr>:  Error:      No route to host (113)
";
const CLOSED: &str = "*filter\n:INPUT ACCEPT [0:0]\n-A INPUT -i eth1 -j REJECT\nCOMMIT\n";

/// Two hosts with two rails and these rules, and a log.
fn logged(rules: &str, log: &str) -> TempDir {
    let hosts = hosts(2, |n| format!("eth0 UP 10.1.0.{n}/24\neth1 UP 10.2.0.{n}/24\n{rules}"));
    fs::write(hosts.path().join("slurm-7.out"), log).unwrap();
    hosts
}

fn answer(path: impl AsRef<Path>) -> (i32, Value) {
    // By reference, since a temporary folder must outlive the command.
    let (status, output) = text(&mut explain(path.as_ref(), &["--json", "--profile", "ompi-5"]));
    (status, serde_json::from_str(&output).unwrap_or_else(|_| panic!("{output}")))
}

#[test]
fn a_log_alone_is_told_with_its_hosts_and_addresses() {
    let files = folder([("job.txt", DIAL), ("quiet.log", "")]);
    let (status, output) = text(&mut explain(files.path().join("job.txt"), &[]));
    assert_eq!(status, 1, "{output}");
    assert_has(&output, "on n1, dialled 10.2.0.2, port 1024, \"No route to host\"");
    let (status, quiet) = answer(files.path().join("quiet.log"));
    assert_eq!((status, &quiet["logs"]), (4, &json!([])));
}

#[test]
fn a_message_agrees_only_with_a_failure_at_its_own_address() {
    for (log, agreement) in
        [(DIAL.to_owned(), "agrees"), (DIAL.replace("10.2.", "10.1."), "fails-otherwise")]
    {
        let (status, result) = answer(logged(CLOSED, &log));
        assert_eq!((status, &result["logs"][0]["agreement"]["ompi-5"]), (1, &json!(agreement)));
        assert_eq!(
            result["caveats"].to_string().contains("another failure"),
            agreement != "agrees"
        );
    }
    assert_eq!(
        answer(logged(CLOSED, DIAL)).1["logs"][0]["holders"]["10.2.0.2"],
        json!(["n2/eth1"])
    );
}

#[test]
fn a_job_is_not_said_to_connect_against_its_own_log() {
    let (status, result) = answer(logged("", DIAL));
    assert_eq!((status, &result["logs"][0]["agreement"]["ompi-5"]), (4, &json!("disagrees")));
    assert_has(&result["profiles"]["ompi-5"]["cause"], "slurm-7.out shows that it did not");
    let of_another_version = format!("{DIAL}***    and potentially your MPI job)\n");
    let only_a_warning = "WARNING: An invalid value was given for btl_tcp_if_exclude.  This\n";
    for log in [&of_another_version, only_a_warning] {
        assert_eq!(answer(logged("", log)).0, 0, "{log}");
    }
}
