#!/usr/bin/env python3
"""usage: lab/isolated lab/parity.py WIREUP [RECORDING...]

Builds recorded networks for real, and requires `wireup real` to give the simulator's outcome and
links on each, under three profiles. With no names it takes every recording.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from network import Json, Network

RECORDINGS = Path(__file__).resolve().parent.parent / "scenarios" / "recordings"
PROFILES = ("ompi-4", "ompi-5", "robust")
# Where the two ends pair their interfaces differently, a race decides the links.
SEEDS = 40
GIVE_UP_AFTER_S = 300

Summary = tuple[str, list[tuple[int, int, str, str]]]


def summarise(result: Json) -> Summary:
    links = [(link["a"], link["b"], link["a_addr"], link["b_addr"]) for link in result["links"]]
    return result["outcome"], sorted(links)


def simulate(wireup: str, job: list[str], seed: int) -> Summary:
    command = [wireup, "run", *job, "--seed", str(seed)]
    return summarise(json.loads(subprocess.run(command, capture_output=True, check=False).stdout))


def start(wireup: str, job: list[str], network: Network, work: Path) -> subprocess.Popen[bytes]:
    """Starts every rank and returns rank 0. They meet on the management network."""
    ranks = []
    for rank, host in enumerate(network.hosts):
        place = {"WIREUP_RANK": str(rank), "WIREUP_SIZE": str(len(network.hosts))}
        command = [*network.enter(host), wireup, "real", *job, "--rendezvous", "10.255.0.1:7010"]
        command += ["--key-file", str(work / "key"), "--without-faults"]
        ranks.append(subprocess.Popen(command, env=os.environ | place, stdout=subprocess.PIPE))
    return ranks[0]


def main(wireup: str, *names: str) -> None:
    folders = [RECORDINGS / name for name in names] or sorted(RECORDINGS.glob("*/"))
    cases = [(folder, profile) for folder in folders if folder.is_dir() for profile in PROFILES]
    networks = [Network(f"net{number}", folder) for number, (folder, _) in enumerate(cases)]
    jobs = [[f"{folder}/scenario.toml", "--json", "--profile", name] for folder, name in cases]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(Network.build, networks))

    differences = 0
    with tempfile.TemporaryDirectory() as work:
        key = Path(work, "key")
        key.touch(mode=0o600)
        key.write_text(os.urandom(32).hex())
        running = [start(wireup, *case, Path(work)) for case in zip(jobs, networks, strict=True)]
        for (folder, profile), job, rank_0 in zip(cases, jobs, running, strict=True):
            output, _ = rank_0.communicate(timeout=GIVE_UP_AFTER_S)
            real = summarise(json.loads(output)) if output else ("no verdict", [])
            if not any(simulate(wireup, job, seed) == real for seed in range(SEEDS)):
                differences += 1
                print(f"{folder.name} under {profile} differs")
                print(f"  simulated: {simulate(wireup, job, 0)}\n  real: {output.decode()}")
    print(f"{len(cases) - differences} of {len(cases)} real runs match the simulator")
    sys.exit(differences > 0)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
