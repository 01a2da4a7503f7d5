use std::path::Path;

use proptest::prelude::*;

use super::*;
use crate::testing::seeded;
use crate::text::list;

struct HostFile;

impl Files for HostFile {
    fn read(&self, path: &Path) -> Result<Option<String>, Problem> {
        Ok((path == Path::new("hosts")).then(|| "# two\r\na:2\r\nb:2 # binding\r\n".to_owned()))
    }
}

fn words(line: &str) -> Vec<String> {
    line.split(' ').map(str::to_owned).collect()
}

/// Its ranks, its ranks on a host, its hosts and its variables.
fn summary(line: &str) -> String {
    assert!(is_command(&words(line)), "{line}");
    let Command { hosts, ranks, ranks_per_host, environment, .. } =
        read(&words(line), &HostFile).unwrap();
    let variables = list(environment.iter().map(|(name, value)| format!("{name}={value}")));
    let [ranks, each] = [ranks, ranks_per_host].map(|it| it.unwrap_or(0));
    format!("{ranks}/{each} [{}] {variables}", list(hosts.iter().map(|host| &host.0)))
}

#[test]
fn torchrun_sets_the_address_of_the_store_whatever_the_environment_says() {
    for (line, expected) in [
        (
            "torchrun --nnodes 2 --nproc_per_node=4 --master_addr a t.py --nnodes 9",
            "8/4 [] MASTER_ADDR=a, MASTER_PORT=29500",
        ),
        (
            "MASTER_ADDR=a torchrun --nnodes=1:3 t.py",
            "3/1 [] MASTER_ADDR=a, MASTER_ADDR=127.0.0.1, MASTER_PORT=29500",
        ),
        (
            "python3 -u -m torch.distributed.run --rdzv-endpoint [fd00::1]:7 -m t",
            "1/1 [] MASTER_ADDR=fd00::1, MASTER_PORT=7",
        ),
        (
            "torchrun --standalone --nproc-per-node gpu t.py",
            "2/2 [] MASTER_ADDR=localhost, MASTER_PORT=29400",
        ),
    ] {
        assert_eq!(summary(line), expected, "{line}");
    }
}

#[test]
fn srun_gives_hosts_and_counts_and_may_start_torchrun() {
    for (line, expected) in [
        ("srun -N2 -l -p gpu --mpi=pmix --export=ALL,A=1 env B=2 ./app -n 5", "2/1 [] A=1, B=2"),
        ("srun -n 8 --nodes 2 -w g[08-09,11],x[1-2]y[3] app", "8/4 [g08, g09, g11, x1y3, x2y3] "),
        (
            "srun -N 2 torchrun --nnodes 2 --nproc-per-node 8 --rdzv_endpoint=a t.py",
            "16/8 [] MASTER_ADDR=a, MASTER_PORT=29400",
        ),
    ] {
        assert_eq!(summary(line), expected, "{line}");
    }
}

#[test]
fn hydra_is_told_from_other_launchers_by_its_options() {
    assert_eq!(summary("mpiexec -n 4 -f hosts -genv A 1 -genv B=2 app"), "4/0 [a, b] A=1, B=2");
    assert_eq!(summary("/usr/bin/mpirun.mpich -np 2 app"), "2/0 [] ");
    assert!(!is_command(&words("mpirun -np 2 --host a,b app -f input")));
}

#[test]
fn a_bad_list_of_hosts_is_refused_at_once() {
    for list in ["a[1-", "a[3-1]", "a[0-4000000000]", "a[0-1999]b[0-1999]", "./hosts"] {
        assert!(read(&words(&format!("srun -w {list} app")), &HostFile).is_err(), "{list}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_words_give_a_command_or_a_problem(line in "(srun|torchrun|mpiexec)( (-N|-w|-genv|-f|--nnodes|--rdzv-endpoint|-é|[a0-9\\[\\],:=-]{0,6})){0,6}") {
        if let Err(problem) = read(&words(&line), &HostFile) {
            prop_assert!(!problem.problem.is_empty());
        }
    }
}
