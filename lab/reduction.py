#!/usr/bin/env python3
"""usage: lab/reduction.py WIREUP [SECONDS]

Checks every scenario with and without the reductions, and fails if the two find different things.
A search gets SECONDS, 1 by default. A scenario that needs longer is counted, and not compared.
"""

import json
import subprocess
import sys
from pathlib import Path

SCENARIOS = Path(__file__).resolve().parent.parent / "scenarios"


def finding(wireup: str, file: Path, seconds: float, *flags: str) -> tuple[object, ...] | None:
    command = [wireup, "check", str(file), "--json", *flags]
    try:
        ended = subprocess.run(command, capture_output=True, timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        return None
    if ended.returncode == 2:
        return None
    result = json.loads(ended.stdout)
    if result["cut_short"] == "memory":
        return None
    # A search stops at its first failure, and which is first depends on the order.
    ends = None if result["unmet"] else (result["outcomes"], result["violations"])
    return result["passed"], result["cut_short"], ends


def main(wireup: str, seconds: str = "1") -> None:
    files = [file for file in sorted(SCENARIOS.rglob("*.toml")) if "recordings" not in file.parts]
    compared, differences = 0, []
    for file in files:
        whole = finding(wireup, file, float(seconds), "--no-reduction")
        if whole is None:
            continue
        compared += 1
        reduced = finding(wireup, file, 60 * float(seconds))
        if reduced != whole:
            differences.append(f"{file}: {reduced} with the reductions, and {whole} without")
    print(f"{compared} of {len(files)} scenarios compared")
    if differences or not compared:
        sys.exit("\n".join(differences))


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
