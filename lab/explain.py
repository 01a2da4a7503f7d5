#!/usr/bin/env python3
"""usage: lab/isolated lab/explain.py WIREUP

Builds three recorded networks for real, and captures each with `wireup collect`, `ip` and
`ifconfig`. `wireup explain` must name the guilty interface from every kind of capture, and Debian's
Open MPI must hang with the recorded settings and finish with the suggested ones.
"""

import json
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from network import Json, Network
from parity import RECORDINGS

GUILTY = {
    "docker0-same-address": ["node0/docker0", "node1/docker0"],
    "virbr0-same-address": ["node0/virbr0", "node1/virbr0"],
    "unequal-nics-extra-first": ["node0/eth0"],
}
CAPTURES = (
    "ip -j addr; ip -j route; ip -j -6 route",
    "ip -color=always addr; ip route",
    "ip -br addr; ip route",
    "ip -o addr",
    "ifconfig -a; route -n",
)
MPIRUN = (
    "mpirun.openmpi --allow-run-as-root --bind-to none --mca pml ob1 --mca btl tcp,self"
    " --mca oob_tcp_if_include mgmt0 --mca mpi_yield_when_idle 1 --mca rtc ^hwloc"
    " --host node0,node1 -n 2"
)
# mpirun's remote shell. It gives each host a name of its own, or the ranks would count as local.
SHELL = """#!/bin/sh
host=$1
shift
exec ip netns exec {prefix}-$host unshare --uts sh -c "hostname $host; $*"
"""
LARGE_BYTES = 4 << 20
# Counted from the end of MPI_Init. A job that works then needs a fraction of a second.
HANG_AFTER_S = 8
GIVE_UP_AFTER_S = 60


def explain(wireup: str, network: Network, captures: Path) -> Json:
    command = [wireup, "explain", str(captures), "--json", "--profile", "ompi-4"]
    command += ["--ignore-environment", *recorded_flags(network)]
    result = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if result.returncode != 1:
        sys.exit(f"{shlex.join(command)} exited with {result.returncode}, and not with 1")
    verdict: Json = json.loads(result.stdout)["profiles"]["ompi-4"]
    if (verdict["outcome"], verdict["guilty"]) != ("hang", GUILTY[network.recording.name]):
        sys.exit(f"{network.recording.name} is explained wrongly from {captures.name}: {verdict}")
    return verdict


def recorded_flags(network: Network) -> list[str]:
    return [word for item in network.observed["mca"].items() for word in ("--mca", *item)]


def suggested_flags(wireup: str, network: Network, work: Path) -> list[str]:
    collected = work / "collected"
    for host in network.hosts:
        collect = [wireup, "collect", "--out", str(collected), "--name", host]
        subprocess.run(network.enter(host) + collect, stdout=subprocess.DEVNULL, check=True)
    verdict = explain(wireup, network, collected)
    for number, commands in enumerate(CAPTURES):
        pasted = work / f"pdsh{number}.txt"
        outputs = {host: network.run(host, "sh -e", [commands]) for host in network.hosts}
        lines = [f"{host}: {line}" for host, text in outputs.items() for line in text.splitlines()]
        pasted.write_text("\n".join(lines))
        if explain(wireup, network, pasted)["fix"] != verdict["fix"]:
            sys.exit(f"{network.recording.name}: `{commands}` leads to another fix")
    return shlex.split(verdict["remedy"]["flags"])


def start(network: Network, program: Path, work: Path, flags: list[str]) -> subprocess.Popen[str]:
    """Returns once both ranks are past MPI_Init, so that a failed launch is not taken for a hang."""
    shell = work / "shell"
    shell.write_text(SHELL.format(prefix=network.prefix))
    shell.chmod(0o755)
    command = [*MPIRUN.split(), "--timeout", str(GIVE_UP_AFTER_S), *flags]
    command += ["--mca", "plm_rsh_agent", str(shell), "--mca", "orte_tmpdir_base", str(work)]
    command += [str(program), "/dev/null", "/dev/null", str(LARGE_BYTES)]
    job = subprocess.Popen(
        [shell, "node0", f"exec {shlex.join(command)}"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert job.stdout
    said: list[str] = []
    while said.count("ready\n") < len(network.hosts):
        said.append(job.stdout.readline())
        if not said[-1]:
            sys.exit(f"{network.recording.name}: Open MPI did not start\n{''.join(said)}")
    return job


def main(wireup: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "first_message")
        source = Path(__file__).with_name("first_message.c")
        subprocess.run(["mpicc.openmpi", "-O2", "-Wall", "-o", program, source], check=True)
        for number, name in enumerate(GUILTY):
            network, work = Network(RECORDINGS / name, f"net{number}"), Path(folder, name)
            network.build()
            work.mkdir()
            flags = suggested_flags(wireup, network, work)

            fixed = start(network, program, work, flags)
            began = time.monotonic()
            output, _ = fixed.communicate()
            if fixed.returncode:
                sys.exit(f"{name}: Open MPI failed with {shlex.join(flags)}\n{output}")
            took = time.monotonic() - began

            broken = start(network, program, work, recorded_flags(network))
            try:
                output, _ = broken.communicate(timeout=HANG_AFTER_S)
                sys.exit(f"{name}: Open MPI ended without the fix, and did not hang\n{output}")
            except subprocess.TimeoutExpired:
                broken.terminate()
                broken.communicate()
            print(f"{name}: hangs, and with {shlex.join(flags)} finishes in {took:.1f} s")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
