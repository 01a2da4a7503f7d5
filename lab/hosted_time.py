#!/usr/bin/env python3
"""usage: lab/isolated lab/hosted_time.py WIREUP [REPEATS [RANKS]]

Runs examples/programs/ring.c under Debian's Open MPI, on two hosts that are network namespaces and
in the simulator in turn. It gives the processor time of each, that of two hangs, and the memory that
RANKS ranks take (64 by default).
"""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from network import Network
from open_mpi import SHELL

ROOT = Path(__file__).resolve().parent.parent
RECORDINGS = ROOT / "scenarios/recordings"
PLAIN = shlex.split("mpirun.openmpi --allow-run-as-root --bind-to none --mca pml ob1")
MPIRUN = PLAIN + shlex.split("--mca oob_tcp_if_include mgmt0 --mca btl_tcp_if_exclude lo,mgmt0")


def processor_time(command: list[str], status: int) -> float:
    """Of all that the command starts. A process 1 of their own reaps those that are orphaned."""
    reaper = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", '"$@"; exit $?', "sh"]
    before = os.times()
    done = subprocess.run([*reaper, *command], capture_output=True, text=True, check=False)
    if done.returncode != status:
        sys.exit(f"{done.stdout}{done.stderr}{command} ended with {done.returncode}")
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


def used_memory() -> int:
    """In bytes. It counts the scratch layer and page tables too, so the machine must be quiet."""
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return 1024 * sum(int(fields[it].split()[0]) for it in ("AnonPages", "Shmem", "PageTables"))


def peak_memory(command: list[str]) -> tuple[int, float]:
    before, began = used_memory(), time.monotonic()
    peak = before
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            peak = max(peak, used_memory())
            time.sleep(0.02)
    if run.returncode:
        sys.exit(f"{command} failed")
    return peak - before, time.monotonic() - began


def main(wireup: str, repeats: str = "9", ranks: str = "64") -> None:
    network = Network("time", RECORDINGS / "one-subnet")
    network.build()
    with tempfile.TemporaryDirectory() as work:
        ring, shell = f"{work}/ring", Path(work, "shell")
        source = ROOT / "examples/programs/ring.c"
        subprocess.run(["mpicc.openmpi", "-O2", source, "-o", ring], check=True)
        shell.write_text(SHELL.format(prefix=network.prefix))
        shell.chmod(0o755)
        job = ["--host", "node0,node1", ring]

        def hosted(recording: str, seed: int) -> list[str]:
            scenario = str(RECORDINGS / recording / "scenario.toml")
            return [wireup, "run", scenario, f"--seed={seed}", "--", *MPIRUN]

        def docker0(seed: int) -> list[str]:
            scenario = str(ROOT / "scenarios/interfaces/docker0.toml")
            return [wireup, "run", scenario, f"--seed={seed}", "--", *PLAIN]

        native = [str(shell), "node0", *MPIRUN, "--mca", "plm_rsh_agent", str(shell), *job]
        runs: dict[str, Callable[[int], float]] = {
            "On Linux": lambda _: processor_time(native, 0),
            "Hosted": lambda seed: processor_time([*hosted("one-subnet", seed), *job], 0),
            "A hang of 150 s, hosted": lambda seed: processor_time(
                [*hosted("docker0-same-address", seed), *job], 1
            ),
            # That file expects its hang.
            "A hang of 600 s, hosted": lambda seed: processor_time([*docker0(seed), *job], 0),
        }
        rounds = [[run(seed) for run in runs.values()] for seed in range(int(repeats))]
        medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
        print("| Two ranks | Processor time | Against Linux | Against a good hosted run |")
        print("| --- | --- | --- | --- |")
        for name, own in zip(runs, medians, strict=True):
            print(f"| {name} | {own:.2f} s | {own / medians[0]:.1f} | {own / medians[1]:.1f} |")
        each = int(ranks) // 2
        many = [*hosted("one-subnet", 0), "--host", f"node0:{each},node1:{each}", ring]
        size, seconds = peak_memory(many)
        print(f"\n{ranks} ranks take {size / 2**30:.2f} GiB and {seconds:.0f} s")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3, 4):
        sys.exit(__doc__)
    main(str(Path(sys.argv[1]).resolve()), *sys.argv[2:])
