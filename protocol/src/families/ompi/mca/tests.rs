use super::*;
use crate::host::{Rdma, RdmaKind};
use crate::pairing::Allowed;
use crate::testing::host;

pub(crate) fn mca(settings: &[(&str, &str)]) -> Mca {
    let mut mca = Mca::default();
    settings.iter().for_each(|(key, value)| mca.set(key, value).unwrap());
    mca
}

#[test]
fn a_misspelt_parameter_names_the_nearest() {
    let error = Mca::default().set("btl_tcp_if_exlude", "lo").unwrap_err();
    assert!(error.help.contains("`btl_tcp_if_exclude`"), "{error:?}");
}

#[test]
fn bad_values_are_refused() {
    for (key, value) in [
        ("btl_tcp_links", "0"),
        ("btl_tcp_links", "two"),
        ("btl_tcp_disable_family", "5"),
        ("btl_tcp_if_include", "10.1.0.0"),
        ("btl_openib_receive_queues", "P,128"),
        ("btl_tcp_exclusivity_eth0", "1"),
        ("btl", "tcp,usnic"),
    ] {
        assert!(Mca::default().set(key, value).is_err(), "{key} = {value}");
    }
}

#[test]
fn an_interfaces_own_figure_beats_the_common_one_and_that_its_speed() {
    let mca = mca(&[
        ("btl_tcp_bandwidth", "10"),
        ("btl_tcp_bandwidth_ib0", "99"),
        ("btl_vader_bandwidth", "7"),
    ]);
    let bandwidth = |btl, name| mca.figures(btl, &Interface::new(name, [])).bandwidth;
    let found = [
        bandwidth(Btl::Tcp, "ib0"),
        bandwidth(Btl::Tcp, "eth0"),
        bandwidth(Btl::Openib, "ib0"),
        bandwidth(Btl::Sm, "lo"),
    ];
    assert_eq!(found, [99, 10, Interface::DEFAULT_SPEED, 7]);
}

#[test]
fn components_and_devices_can_be_chosen_or_left_out() {
    let used = |list| [Btl::Sm, Btl::Openib, Btl::Tcp].map(|btl| mca(&[("btl", list)]).uses(btl));
    assert_eq!([used("vader,tcp"), used("^openib,uct")], [[true, false, true]; 2]);
    let mca = mca(&[("btl_openib_if_include", "mlx5_0:1,rxe0"), ("btl_openib_if_exclude", "rxe0")]);
    assert_eq!(
        ["mlx5_0", "mlx5_0:2", "rxe0", "siw0"]
            .map(|port| mca.devices.allows(&Rdma::new(RdmaKind::Roce, port))),
        [true, false, false, false]
    );
}

fn allowed(settings: &[(&str, &str)]) -> String {
    let host = host(&["10.1.0.1/24 10.3.0.1/24 fe80::1/64", "10.2.0.1/24 2001:db8::1/64"]);
    crate::text::list(
        Allowed::on(&host, &mca(settings).interface_filter())
            .iter()
            .map(|allowed| allowed.net.addr()),
    )
}

#[test]
fn filters_mean_what_they_say() {
    let (include, exclude) = ("btl_tcp_if_include", "btl_tcp_if_exclude");
    assert_eq!(allowed(&[]), "10.1.0.1, 10.3.0.1, 10.2.0.1, 2001:db8::1");
    assert_eq!(allowed(&[(include, "10.3.0.0/24,ib0")]), "10.3.0.1");
    assert_eq!(allowed(&[(include, "2001:db8::/32")]), "2001:db8::1");
    assert_eq!(allowed(&[(include, "10.99.0.0/24")]), "");
    assert_eq!(allowed(&[(include, "lo")]), "127.0.0.1, ::1");
    assert_eq!(
        allowed(&[(include, "eth0,eth1"), (exclude, "10.1.0.0/16")]),
        "10.2.0.1, 2001:db8::1"
    );
    assert_eq!(allowed(&[("btl_tcp_disable_family", "4")]), "2001:db8::1");
    assert_eq!(allowed(&[(include, "eth0"), ("btl_tcp_disable_family", "4")]), "fe80::1");
}

#[test]
fn setting_one_parameter_leaves_the_other_common_settings_at_their_defaults() {
    let mut common = Common::default();
    mca(&[("btl_tcp_links", "2")]).translate(&mut common);
    assert_eq!(common, Common { links_per_rail: 2, ..Common::default() });
}
