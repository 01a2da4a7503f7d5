#!/usr/bin/env python3
"""usage: lab/explain_time.py WIREUP

Times `wireup explain` on 1,000 captures, made from a recorded host that has a docker0.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from parity import RECORDINGS

HOSTS = 1000
REPEATS = 3


def write_captures(folder: Path, racks: int, differ: bool) -> None:
    """Each rack has a subnet and a gateway of its own. The last host's eth0 is unplugged.

    Hosts that differ have their eth0 named as after its MAC address.
    """
    recorded = (RECORDINGS / "docker0-same-address" / "node0.addr.txt").read_text()
    for number in range(HOSTS):
        rack, (high, low) = number % racks, divmod(number, 250)
        text = recorded.replace("10.1.0.1/24", f"10.{rack}.{high}.{low + 1}/16")
        text = text.replace("10.255.0.1/24", f"10.255.{high}.{low + 1}/16")
        if number == HOSTS - 1:
            text = text.replace("eth0@if3: <", "eth0@if3: <NO-CARRIER,")
        routes = [f"default via 10.{rack}.9.1 dev eth0", f"10.{rack}.0.0/16 dev eth0"]
        files = {"addr": text, "route": "\n".join([*routes, "10.255.0.0/16 dev mgmt0"])}
        name = f"enx{number:012x}" if differ else "eth0"
        for kind, content in files.items():
            (folder / f"node{number:03}.{kind}.txt").write_text(content.replace("eth0", name))


def seconds(wireup: str, folder: str) -> float:
    start = time.monotonic()
    command = [wireup, "explain", folder, "--ignore-environment", "--json"]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if f"node{HOSTS - 1}/" not in result.stdout or '"flags":"--mca' not in result.stdout:
        sys.exit(f"the odd host or the fix is missing:\n{result.stdout}")
    return time.monotonic() - start


def main(wireup: str) -> None:
    for racks, differ in ((1, False), (50, False), (1, True)):
        with tempfile.TemporaryDirectory() as folder:
            write_captures(Path(folder), racks, differ)
            median = statistics.median(seconds(wireup, folder) for _ in range(REPEATS))
            print(f"{HOSTS} hosts, racks: {racks}, all differ: {differ}, {median:.2f} s")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
