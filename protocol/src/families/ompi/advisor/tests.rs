use std::path::Path;

use proptest::prelude::*;

use super::*;
use crate::advisor::{Finding, Origin};
use crate::testing::{host, seeded};

/// Files by name.
struct Disk<'a>(&'a [(&'a str, &'a str)]);

impl Files for Disk<'_> {
    fn read(&self, path: &Path) -> Result<Option<String>, Problem> {
        Ok(self.0.iter().find(|file| Path::new(file.0) == path).map(|file| file.1.to_owned()))
    }
}

const JOB: Job = Job {
    spans_hosts: true,
    ranks_per_host: 2,
    is_launched: true,
    has_ipv6: false,
    has_firewall: false,
    has_rdma: false,
};
const OMPI_4: &Version = &VERSIONS[2];
const OMPI_5: &Version = &VERSIONS[3];

fn words(line: &str) -> Vec<String> {
    line.split(' ').map(str::to_owned).collect()
}

fn pairs(list: &str) -> Vec<(String, String)> {
    let pair = |item: &str| item.split_once('=').map(|it| (it.0.to_owned(), it.1.to_owned()));
    list.split(' ').filter_map(pair).collect()
}

fn given(version: &Version, files: &[(&str, &str)], environment: &str, flags: &str) -> Given {
    let sources = Sources {
        scenario: None,
        home: None,
        paths: files
            .iter()
            .map(|file| file.0.into())
            .filter(|it: &std::path::PathBuf| it.is_relative())
            .collect(),
        environment: pairs(environment),
        flags: pairs(flags),
        files: &Disk(files),
    };
    OpenMpi.read_settings(version, &sources).unwrap()
}

fn fails(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| matches!(finding, Finding::Failure { .. }))
}

#[test]
fn a_file_is_read_by_open_mpis_syntax() {
    let text = "/* btl = a\n*/ a = 1 \n-mca b \"2\" --mca c 3\n-x D=4 -x E\n-x OMPI_MCA_f=5\n// g = 6\nh =\ni = j\r\n\r\n";
    assert_eq!(conf::read(Path::new("f"), text).unwrap(), pairs("a=1 b=2 c=3 f=5 h= i=j\r"));
    assert_eq!(conf::read(Path::new("f"), "a = 1\nb c\n").unwrap_err().place.unwrap().1, 2);
    assert!(conf::read(Path::new("f"), "# a\rb = 1\r").unwrap_err().help.contains("mac2unix"));
    let numbers = ["64k", "0x2", "010", "1M", "2\r", "many"].map(values::integer);
    assert_eq!(numbers, [Some(65536), Some(2), Some(8), Some(1 << 20), Some(2), None]);
}

#[test]
fn each_source_has_its_place() {
    let files = [
        ("mca-params.conf", "btl = home"),
        ("openmpi-mca-params.conf", "btl = installation\nopal_btl_tcp_links = 2"),
        ("/other.conf", "btl = other"),
        ("openmpi-mca-params-override.conf", "pml = ob1"),
    ];
    let btl = |environment, flags| given(OMPI_4, &files, environment, flags).values["btl"].clone();
    assert_eq!(btl("", ""), "home");
    assert_eq!(btl("OMPI_MCA_btl=variable", ""), "variable");
    assert_eq!(btl("OMPI_MCA_btl=variable", "btl=flag"), "flag");
    assert_eq!(btl("", "mca_base_param_files=/other.conf"), "other");
    let overridden = given(OMPI_4, &files, "", "pml=ucx");
    assert_eq!([&overridden.values["pml"], &overridden.values["btl_tcp_links"]], ["ob1", "2"]);
    assert!(matches!(overridden.all.last().unwrap().origin, Origin::Override(_)));
}

#[test]
fn the_versions_differ_on_repeats_and_on_the_launchers_file() {
    let refused = |flags| [OMPI_4, OMPI_5].map(|it| fails(&given(it, &[], "", flags).findings));
    assert_eq!([refused("a=1 a=1"), refused("a=1 a=2")], [[true, false], [true, true]]);
    let file = [("mca-params.conf", "oob_tcp_dynamic_ipv4_ports = 5000-5009")];
    assert_eq!([OMPI_4, OMPI_5].map(|it| given(it, &file, "", "").values.len()), [1, 0]);
}

#[test]
fn settings_that_fail_on_any_network_are_found_and_mended() {
    for (settings, failing, mended) in [
        ("btl=tcp", [true, true], "btl=tcp,self"),
        ("btl=tcp,slef", [true, true], "btl=tcp,self"),
        ("btl=sm,tcp,self", [true, false], "btl=vader,tcp,self"),
        ("btl=openib,tcp,self", [false, true], "btl=tcp,self"),
        ("btl=^openib,^uct", [true, true], "btl=^openib,uct"),
        ("btl=^tcp", [true, true], "btl=tcp,self,vader"),
        ("pml=ob1\r", [true, true], "pml=ob1"),
        ("btl_tcp_port_range_v4=1", [true, true], "btl_tcp_port_range_v4=3"),
        ("oob_tcp_if_include=a oob_tcp_if_exclude=b", [true, true], "oob_tcp_if_include=a"),
    ] {
        let values: Values = pairs(settings).into_iter().collect();
        for (version, failing) in [OMPI_4, OMPI_5].into_iter().zip(failing) {
            let plan = |values| OpenMpi.plan(version, values, &JOB).unwrap();
            assert_eq!(fails(plan(&values).findings()), failing, "{settings}");
            let repaired = &OpenMpi.repairs(version, &values, &JOB)[0];
            assert!(!fails(plan(repaired).findings()), "{settings}");
            assert!(!failing || *repaired == pairs(mended).into_iter().collect(), "{repaired:?}");
        }
    }
}

#[test]
fn the_daemon_tries_the_launchers_addresses_in_order_or_from_5_by_weight() {
    let head = host(&["192.0.2.1/24", "10.0.0.1/24"]);
    let own = host(&["10.0.0.2/24"]);
    let dials = |version, settings| {
        let plan = OpenMpi.plan(version, &pairs(settings).into_iter().collect(), &JOB).unwrap();
        crate::text::list(plan.launcher_dials(&own, &head).unwrap().iter().map(|pair| pair.to))
    };
    assert_eq!(dials(OMPI_4, ""), "192.0.2.1, 10.0.0.1");
    assert_eq!(dials(OMPI_4, "oob_tcp_if_include=10.0.0.0/24"), "10.0.0.1");
    assert_eq!(dials(OMPI_4, "oob_tcp_if_exclude=eth1"), "127.0.0.1, 192.0.2.1");
    assert_eq!(dials(OMPI_5, ""), "10.0.0.1");
}

#[test]
fn from_5_a_daemon_tries_ipv6_first_and_on_a_port_of_its_own() {
    let [head, own] = ["10.0.0.1/24 fd00::1/64", "10.0.0.2/24 fd00::2/64"].map(|nic| host(&[nic]));
    let dials = |version, settings| {
        let plan = OpenMpi.plan(version, &pairs(settings).into_iter().collect(), &JOB).unwrap();
        let target = |pair: &crate::pairing::Pair| {
            format!("{} {}", pair.to, plan.launcher_port(pair.to).unwrap_or_default())
        };
        crate::text::list(plan.launcher_dials(&own, &head).unwrap().iter().map(target))
    };
    assert_eq!(dials(OMPI_4, "oob_tcp_dynamic_ipv6_ports=6000-6009"), "10.0.0.1 0, fd00::1 6000");
    assert_eq!(dials(OMPI_5, "oob_tcp_dynamic_ipv4_ports=4000-4009"), "fd00::1 0, 10.0.0.1 4000");
    assert_eq!(dials(OMPI_5, "oob_tcp_disable_ipv6_family=true"), "10.0.0.1 0");
}

#[test]
fn a_command_gives_hosts_ranks_and_settings_and_takes_a_fix() {
    let line = "A=1 /opt/bin/mpirun -np 3 --bind-to none -H a:2,b,b -mca btl tcp -x OMPI_MCA_pml=cm ./app -np 9 : -n 1 ./other";
    let command = OpenMpi.read_command(&words(line), &Disk(&[])).unwrap();
    assert_eq!(command.hosts, [("a".to_owned(), Some(2)), ("b".to_owned(), Some(2))]);
    assert_eq!((command.ranks, command.flags), (Some(4), pairs("btl=tcp")));
    assert_eq!(command.environment, pairs("A=1 OMPI_MCA_pml=cm"));
    assert_eq!(
        OpenMpi.with_flags(&words(line), words("--mca pml ob1")).join(" "),
        "A=1 /opt/bin/mpirun --mca pml ob1 -np 3 --bind-to none -H a:2,b,b ./app -np 9 : -n 1 ./other"
    );
    let disk = Disk(&[("hosts", "# site\r\nme@a slots = 4 max_slots=8\r\nb\r\n")]);
    let command = OpenMpi
        .read_command(&words("mpiexec --hostfile=hosts --map-by ppr:2:node x"), &disk)
        .unwrap();
    assert_eq!(command.hosts, [("a".to_owned(), Some(4)), ("b".to_owned(), None)]);
    assert_eq!(command.ranks_per_host, Some(2));
}

#[test]
fn a_host_file_without_a_usable_line_is_refused() {
    for (text, cause) in [("# none yet\n", "names no host"), ("a\rb\r", "carriage return")] {
        let read = OpenMpi.read_command(&words("mpirun --hostfile f x"), &Disk(&[("f", text)]));
        assert!(read.is_err_and(|error| error.problem.contains(cause)), "{text:?}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_file_or_command_panics(
        pieces in prop::collection::vec(prop::sample::select(vec![
            " ", " ", " ", "\n", "\r", "=", ",", ":", "^", "\"", "é", "/*", "*/", "0", "0x", "9k", "99999999999", "-", "-mca", "-x",
            "-H", "-np", "--hostfile", "f", "slots", "btl", "pml", "tcp", "btl_tcp_if_include", "10.0.0.0/8",
            "btl_tcp_port_min_v4", "btl_tcp_port_range_v4", "oob_tcp_dynamic_ipv4_ports", "OMPI_MCA_",
        ]), 0..14),
    ) {
        let text = pieces.concat();
        let disk = Disk(&[("f", &text)]);
        let line = words(&format!("mpirun {text}"));
        if OpenMpi.read_command(&line, &disk).is_ok() {
            prop_assert_eq!(&OpenMpi.with_flags(&line, Vec::new())[0], "mpirun");
        }
        let sources = Sources { scenario: None, home: None, paths: vec!["f".into()], environment: Vec::new(), flags: Vec::new(), files: &disk };
        if let Ok(given) = OpenMpi.read_settings(OMPI_4, &sources) {
            for values in OpenMpi.repairs(OMPI_4, &given.values, &JOB).iter().chain([&given.values]) {
                prop_assert!(OpenMpi.plan(OMPI_4, values, &JOB).is_ok(), "{:?}", values);
            }
        }
    }
}

#[test]
fn ports_for_a_firewall_are_set_for_both_families() {
    use super::values::{changed, ipv6_ports_differ};
    let job = Job { has_ipv6: true, has_firewall: true, ..JOB };
    let with = |ipv6| {
        changed(&Values::new(), crate::advisor::Change::Ports { ports: 50000..=50090, ipv6 })
    };
    assert_eq!(with(true)["btl_tcp_port_min_v6"], "50000");
    assert!(ipv6_ports_differ(&with(false), &job) && !ipv6_ports_differ(&with(true), &job));
    assert!(!ipv6_ports_differ(&with(false), &Job { has_firewall: false, ..job }));
}
