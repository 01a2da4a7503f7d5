#!/usr/bin/env python3
"""usage: lab/schema.py WIREUP

Checks that `wireup schema` accepts every scenario in the repository, and that it refuses mistakes
that wireup itself refuses. It needs the jsonschema package.
"""

import json
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

from jsonschema import Draft7Validator

ROOT = Path(__file__).resolve().parent.parent
STARTER = ROOT / "cli/src/starter.toml"
MISTAKES = [
    ("format = 1", "format = 2"),
    ("seed = 0", "seed = -1"),
    ("seed = 0", 'engine = "steam"'),
    ("\n[protocol]", "\n[protokol]"),
    ('name = "tcp"', 'name = "udp"'),
    ('name = "tcp"', ""),
    ('profile = "robust"', 'profile = "openib"'),
    ('pattern = "all-to-all"', 'pattern = "star"'),
    ('pattern = "all-to-all"', 'pattern = "pairs"\npairs = [[0, 1, 2]]'),
    ('"4KiB"', '"4"'),
    ('latency = "5us"', "latency = 5"),
    ('latency = "5us"', 'latency = "5 parsecs"'),
    ('latency = "5us"', "rp_filter = 3"),
    ("count = 4", 'count = "4"'),
    ("count = 4", "cuont = 4"),
    ('name = "eth0", ', ""),
    ('name = "eth0"', 'name = "eth0", rdma = "myrinet"'),
    ("#[protocol.mca]", "[protocol.mca]\nbtl = ['tcp']"),
    ("#[[faults]]", "[[faults]]\nkind = 'flood'"),
    ("#[[faults]]", "[[faults]]\nkind = 'loss'\nrate = 10"),
    ("#[[faults]]", "[[faults]]\nkind = 'pause'\nrank = 0\nrate = 0.1"),
    ('outcome = "connected"', 'outcome = ["connected", "hung"]'),
]


def scenarios() -> list[Path]:
    found = [STARTER, *ROOT.glob("scenarios/**/*.toml"), *ROOT.glob("examples/*/*.toml")]
    return [path for path in found if path.name != "Cargo.toml"]


def read(path: Path) -> dict[str, Any]:
    scenario = tomllib.loads(path.read_text())
    # Only the Rust example's own binary knows its protocol.
    if path.parent == ROOT / "examples/rust":
        scenario["protocol"] |= {"name": "tcp", "profile": "robust"}
    return scenario


def is_refused(wireup: str, text: str) -> bool:
    with tempfile.NamedTemporaryFile("w", suffix=".toml") as file:
        print(text, file=file, flush=True)
        done = subprocess.run([wireup, "run", file.name], check=False, capture_output=True)
    return done.returncode == 2


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    schema = json.loads(subprocess.check_output([sys.argv[1], "schema"]))
    Draft7Validator.check_schema(schema)
    validator = Draft7Validator(schema)
    problems = [
        f"{path}: {error.json_path}: {error.message}"
        for path in scenarios()
        for error in validator.iter_errors(read(path))
    ]
    for right, wrong in MISTAKES:
        text = STARTER.read_text().replace(right, wrong)
        if validator.is_valid(tomllib.loads(text)):
            problems.append(f"the schema accepts {wrong!r} for {right!r}")
        if not is_refused(sys.argv[1], text):
            problems.append(f"wireup accepts {wrong!r} for {right!r}")
    if problems:
        sys.exit("\n".join(problems))
    print(f"{len(scenarios())} scenarios fit the schema, and {len(MISTAKES)} mistakes do not")


if __name__ == "__main__":
    main()
