//! What faults do to datagrams, over UDP and on an RDMA device.

mod fixture;

use std::time::Duration;

use fixture::script::{ip, play};
use wireup_protocol::{DatagramAddr, Input, NetError, SocketId};

/// The numbers that arrive when rank 0 sends `count` at once.
fn arrivals(rdma: bool, fault: &str, count: u16) -> Vec<u16> {
    let played = play("roce", fault, 0, move |rank, input, out| match input {
        Input::Fenced => _ = out.bind(ip(rank), rdma),
        Input::DatagramBound { .. } if rank == 0 => out.set_timer((), Duration::from_millis(1)),
        Input::Fired(()) => (0..count).for_each(|number| {
            let to = DatagramAddr { ip: ip(1), port: 5000 };
            out.send_to(SocketId(0), to, number.to_be_bytes().to_vec());
        }),
        _ => {}
    });
    let number = |(_, input): &(_, Input<()>)| match input {
        Input::Datagram { bytes, .. } => Some(u16::from_be_bytes([bytes[0], bytes[1]])),
        _ => None,
    };
    played.inputs[1].iter().filter_map(number).collect()
}

#[test]
fn without_faults_each_arrives_once() {
    for rdma in [false, true] {
        let mut numbers = arrivals(rdma, "", 400);
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..400));
    }
}

#[test]
fn loss_and_duplication_hit_their_share() {
    for rdma in [false, true] {
        let count = |kind| arrivals(rdma, &format!(r#"{{ kind = "{kind}", rate = 0.25 }}"#), 400);
        let (lossy, doubled) = (count("loss").len(), count("duplicate").len());
        assert!((270..330).contains(&lossy) && (470..530).contains(&doubled), "{lossy}, {doubled}");
    }
}

#[test]
fn reordering_changes_the_order_and_loses_nothing() {
    let [mut plain, mut shuffled] =
        ["", r#"{ kind = "reorder", rate = 0.5 }"#].map(|fault| arrivals(true, fault, 50));
    assert_ne!(plain, shuffled);
    plain.sort_unstable();
    shuffled.sort_unstable();
    assert_eq!(plain, shuffled);
}

#[test]
fn a_dead_link_stops_them_and_a_firewall_does_not() {
    let count = |kind| arrivals(false, &format!(r#"{{ kind = "{kind}", on = "*/ib0" }}"#), 5).len();
    assert_eq!([count("link-down"), count("firewall")], [0, 5]);
}

#[test]
fn a_paused_process_keeps_only_so_many() {
    let pause = r#"{ kind = "pause", rank = 1, at = "500us", until = "1s" }"#;
    assert_eq!(arrivals(true, pause, 1100).len(), 1024);
}

#[test]
fn iwarp_has_no_datagrams() {
    let played = play("iwarp", "", 0, |rank, input, out| {
        if input == Input::Fenced {
            out.bind(ip(rank), true);
        }
    });
    let refusal =
        Input::DatagramBound { socket: SocketId(0), address: Err(NetError::AddressNotAvailable) };
    assert_eq!(played.inputs[0][1].1, refusal);
}
