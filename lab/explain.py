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
from pathlib import Path

from network import Json, Network
from open_mpi import OpenMpi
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
FLAGS = "--mca pml ob1 --mca btl tcp,self --mca oob_tcp_if_include mgmt0 --host node0,node1 -n 2"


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


def main(wireup: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        mpi = OpenMpi(Path(folder))
        for number, name in enumerate(GUILTY):
            network, work = Network(f"net{number}", RECORDINGS / name), Path(folder, name)
            network.build()
            work.mkdir()
            fix = suggested_flags(wireup, network, work)
            for flags, expected in [(fix, "connected"), (recorded_flags(network), "hang")]:
                run = mpi.run(network, len(network.hosts), [*FLAGS.split(), *flags])
                if (run.outcome, run.started) != (expected, True):
                    sys.exit(f"{name}: with {shlex.join(flags)}, not {expected} but {run}")
            print(f"{name}: hangs, and with {shlex.join(fix)} finishes")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
