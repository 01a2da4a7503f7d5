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
    assert_has(&json(&mut explain(&hosts, &[]))["classes"], "n1");
}

#[test]
fn collected_files_of_format_1_stay_readable() {
    let result = json(&mut explain("cli/tests/collected", &["--ranks", "2000"]));
    assert_eq!(result["profiles"]["ompi-4"]["guilty"], json!(["node0/docker0", "node1/docker0"]));
    assert_has(&result["warnings"], "the limit is 1000 on node0, node1");
    assert!(!result["assumptions"].to_string().contains("rp_filter is off"));
}
