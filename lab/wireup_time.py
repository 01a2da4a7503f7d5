#!/usr/bin/env python3
"""usage: lab/wireup_time.py WIREUP [REPEATS]

Times all-to-all first-message wire-up on loopback, for `robust` and for Open MPI in turn. It runs
itself under lab/isolated.
"""

import fcntl
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

SIZES = (8, 16, 32)
MPIRUN = (
    "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --timeout 120"
    " --mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include lo --mca mpi_yield_when_idle 1"
)
# Every workload opens with 4 bytes each way, and here nothing follows them.
SCENARIO = """
format = 1
protocol = {{ name = "tcp", profile = "robust" }}
workload = {{ pattern = "all-to-all", order = "at-once", messages = [] }}
hosts = [{{ name = "node", ranks = {ranks}, interfaces = [] }}]
"""


def time_open_mpi(program: Path, ranks: int) -> int:
    start_lock, end_lock = program.with_name("start"), program.with_name("end")
    command = [*MPIRUN.split(), "-n", str(ranks), str(program), str(start_lock), str(end_lock)]
    with start_lock.open("w") as start, end_lock.open("w") as end:
        fcntl.flock(start, fcntl.LOCK_EX)
        fcntl.flock(end, fcntl.LOCK_EX)
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
        ) as job:
            assert job.stdout
            for _ in range(ranks):
                job.stdout.readline()
            start.close()
            lines = [job.stdout.readline().split() for _ in range(ranks)]
            end.close()
    if job.returncode:
        sys.exit(f"Open MPI failed with {ranks} ranks")
    return max(int(line[1]) for line in lines) - min(int(line[0]) for line in lines)


def time_wireup(wireup: str, scenario: Path, ranks: int) -> int:
    scenario.write_text(SCENARIO.format(ranks=ranks))
    command = [wireup, "real", str(scenario), "--local", "--json"]
    result = json.loads(subprocess.check_output(command))
    if result["link_count"] != ranks * (ranks - 1) // 2:
        sys.exit(f"wireup made {result['link_count']} links among {ranks} ranks")
    return int(result["elapsed_ns"])


def main(wireup: str, repeats: str = "9") -> None:
    # The ports that earlier runs leave in TIME_WAIT would slow Open MPI's binds, up to tenfold.
    Path("/proc/sys/net/ipv4/tcp_max_tw_buckets").write_text("0")
    with tempfile.TemporaryDirectory() as work:
        program, scenario = Path(work, "first_message"), Path(work, "job.toml")
        source = Path(__file__).with_name("first_message.c")
        subprocess.run(["mpicc.openmpi", "-O2", "-Wall", "-o", program, source], check=True)
        print("| Ranks | `robust` | Open MPI | Ratio |\n| --- | --- | --- | --- |")
        for ranks in SIZES:
            runs = [
                (time_wireup(wireup, scenario, ranks), time_open_mpi(program, ranks))
                for _ in range(int(repeats))
            ]
            ours, theirs = (statistics.median(times) / 1e6 for times in zip(*runs, strict=True))
            print(f"| {ranks} | {ours:.1f} ms | {theirs:.1f} ms | {ours / theirs:.2f} |")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    if "WIREUP_IN_BENCHMARK" not in os.environ:
        isolated = str(Path(__file__).with_name("isolated"))
        os.execve(isolated, [isolated, *sys.argv], os.environ | {"WIREUP_IN_BENCHMARK": "1"})
    main(*sys.argv[1:])
