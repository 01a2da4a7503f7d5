#!/usr/bin/env python3
"""usage: fuzz/seeds.py WIREUP FOLDER

Makes each target's first inputs from the repository's scenarios and captures, and from runs of them.
"""

import json
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SCENARIOS = sorted(ROOT.glob("scenarios/*/*.toml"))
JOB = """
protocol = {{ name = "{}", profile = "{}" }}
[[hosts]]
name = "node"
count = 2
interfaces = [{{ name = "ib0", addrs = ["10.0.0.1/24"], rdma = "infiniband" }}]
"""
PROFILES = ["tcp mpich-v", "tcp ompi-4", "tcp robust", "psm robust", "cts openib", "stack r2"]


def joined(files: Iterable[Path]) -> bytes:
    return b"\f".join(file.read_bytes() for file in sorted(files))


def answers(trace: Path) -> bytes:
    """What two programs would have printed to make this trace."""
    ranks: list[list[list[object]]] = [[[]], [[]]]
    for event in map(json.loads, trace.read_text().splitlines()[1:]):
        if "input" in event:
            ranks[event["rank"]].append([])
        elif "timer" not in str(event["output"]):
            ranks[event["rank"]][-1].append(event["output"])
    lines = ([json.dumps({"step": 0, "outputs": outputs}) for outputs in rank] for rank in ranks)
    return "\f".join(map("\n".join, lines)).encode()


def from_files() -> Iterator[tuple[str, bytes]]:
    for scenario in SCENARIOS:
        yield "scenario", scenario.read_bytes()
        for key, value in tomllib.loads(scenario.read_text())["protocol"].get("mca", {}).items():
            yield "values", f"{key} {value}\n 1.5ms".encode()
    for folder in sorted(ROOT.glob("scenarios/recordings/*/"))[::10]:
        for kind in ["addr.txt", "addr.json"]:
            hosts = [joined(folder.glob(f"node{n}.{kind}")) for n in range(2)]
            routes = joined(folder.glob("node0.route.json"))
            yield "capture", hosts[0] + routes
            yield "capture", b"\f".join([*hosts, b"btl_tcp_if_exclude = lo,mgmt0\n"])
    yield "capture", joined(ROOT.glob("cli/tests/collected/*"))
    for site in sorted(ROOT.glob("cli/tests/observed/*/")):
        yield "capture", b"".join(path.read_bytes() for path in sorted(site.glob("node0.*.txt")))
        line = b"--hostfile hostfile -np 4 -x A=b -H n1:2,n2:2 --mca pml ob1 ./app"
        yield "command", b"\f".join([line, b"n1 slots=2", (site / "mca-params.conf").read_bytes()])
    for sample in sorted(ROOT.glob("fuzz/captures/*")):
        yield "capture", sample.read_bytes()
    for listing in sorted(ROOT.glob("sim/tests/firewalls/*.*.*")):
        yield "firewall", listing.read_bytes()
    for site in sorted(ROOT.glob("cli/tests/sites/*/")):
        yield "capture", joined(site.glob("node[01].wireup.json"))
        yield from (("log", log.read_bytes()) for log in sorted(site.glob("*.log")))
    for profile in range(20):
        yield from (("wire", bytes([profile, flags, 2, 0, 0, 0])) for flags in [0, 3])


def from_runs(wireup: str, folder: Path) -> Iterator[tuple[str, bytes]]:
    def run(arguments: str) -> None:
        subprocess.run([wireup, *arguments.split()], cwd=folder, check=False, capture_output=True)

    for index, profile in enumerate(PROFILES):
        (folder / "job.toml").write_text(JOB.format(*profile.split()))
        run("run job.toml --trace trace.jsonl")
        yield "program", answers(folder / "trace.jsonl")
        run(f"real job.toml --local --record run{index}")
        yield "recording", joined(folder.glob(f"run{index}/*"))
    (folder / "job.toml").write_text(JOB.format("tcp", "ompi-4") + "[chaos]")
    run("check job.toml --faults 1 --out order.toml")
    yield "scenario", joined(folder.glob("order.toml"))
    for shard in range(2):
        run(f"sweep job.toml --seeds 0..8 --shard {shard}/2 --out shards")
        yield "shard", joined(folder.glob("shards/*.json"))


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        seeds = [*from_files(), *from_runs(sys.argv[1], Path(scratch))]
    for index, (target, seed) in enumerate(seeds):
        (Path(sys.argv[2]) / target).mkdir(parents=True, exist_ok=True)
        (Path(sys.argv[2]) / target / str(index)).write_bytes(seed)


if __name__ == "__main__":
    main()
