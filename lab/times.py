#!/usr/bin/env python3
"""usage: lab/isolated lab/times.py WIREUP

Measures what the defaults of [times] stand for, and holds the outcome of a simulated incast to that
of a real one: whether the accept queue overflows, so that a dial waits a second for its next SYN.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

# Ranks and backlog. Between these, the outcome on one machine turns on its scheduler.
INCASTS = [(4, 16), (16, 16), (64, 128), (64, 1), (128, 4)]
TRIES = 5
JOB = """
[protocol]
name = "tcp"
profile = "ompi-5"
backlog = {backlog}

[workload]
pattern = "incast"

[[hosts]]
name = "node"
count = {ranks}
interfaces = [{{ name = "eth0", addrs = ["10.0.0.1/16"] }}]

[expect]
outcome = ["connected", "hang", "error"]
"""


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def measure(folder: Path) -> None:
    flags = output("pkg-config", "--cflags", "--libs", "pmix").split()
    output("cc", "-O2", "-o", folder / "times", Path(__file__).with_suffix(".c"), *flags)
    mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    rounds: dict[str, list[list[int]]] = defaultdict(list)
    samples: dict[str, list[int]] = defaultdict(list)
    for kind, *words in map(str.split, output(*mpirun, "-n", "2", folder / "times").splitlines()):
        if kind == "fence":
            rounds[words[0]].append([int(word) for word in words[1:]])
        else:
            samples[kind].append(int(words[0]))
    for ranks in rounds.values():
        entered, left, lookups = zip(*ranks, strict=True)
        samples["fence"].append(min(left) - max(entered))
        samples["fence_skew"].append(max(left) - min(left))
        samples["lookup"].extend(lookups)
    for name, values in samples.items():
        low, median, high = (value / 1000 for value in statistics.quantiles(values))
        print(f"{name}: median {median:.1f} us, quartiles {low:.1f} and {high:.1f}")


def stalls(result: Any) -> bool:
    return bool(result["outcome"] != "connected" or result["elapsed_ns"] > 0.9e9)


def compare(wireup: str, job: Path, ranks: int, backlog: int) -> bool:
    job.write_text(JOB.format(ranks=ranks, backlog=backlog))

    def count(*command: str) -> int:
        tries = ([word.format(seed) for word in command] for seed in range(TRIES))
        return sum(stalls(json.loads(output(wireup, *it, job, "--json"))) for it in tries)

    simulated, real = count("run", "--seed={}"), count("real", "--local", "--time-limit=2s")
    print(f"{ranks} ranks, backlog {backlog}: of {TRIES}, {simulated} simulated, {real} real stall")
    return (simulated > TRIES / 2) == (real > TRIES / 2)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as name:
        measure(Path(name))
        agree = [compare(sys.argv[1], Path(name) / "job.toml", *incast) for incast in INCASTS]
    if not all(agree):
        sys.exit("the simulation and the lab disagree")


if __name__ == "__main__":
    main()
