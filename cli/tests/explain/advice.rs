//! The warnings, caveats and suggested commands.

use super::*;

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
    assert_eq!(warnings("64", "32"), json!([]));
    assert_has(&warnings("256", "32"), "older C headers asks for only 128");
    let large = warnings("4096", "64");
    for part in ["a rank needs about 8096", "up to 258048 on each address", "up to 8064 dials"] {
        assert_has(&large, part);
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
    let apart = hosts(2, |n| format!("eth0 UP 10.{n}.0.1/24\n"));
    assert_has(&text(&mut explain(&apart, &[])).1, "was captured.\n\nBut\n  - Routes are missing");
    let sound = hosts(2, |n| format!("eth0 UP 10.1.0.{n}/24\n"));
    assert_has(
        &text(&mut explain(&sound, &["--mca", "mtl", "ofi"])).1,
        "CONNECTS.\n\nBut\n  - With mtl set to ofi",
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
    assert_has(&json(&mut explain(&login, &huge))["warnings"], "a rank asks for no more");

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
