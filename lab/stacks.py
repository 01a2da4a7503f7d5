#!/usr/bin/env python3
"""usage: lab/stacks.py WIREUP PROFILE FIRST LAST [FOLDER]
       lab/stacks.py WIREUP PROFILE --recordings

Holds a model to the installed software, which `explain --confirm` runs in the simulator. PROFILE is
that of the Open MPI, PyTorch or UCX in the PATH.

The first form makes a random network for each seed from FIRST up to LAST, and keeps those on which
the two disagree in FOLDER. The second takes the recorded networks on which the software failed, and
demands a fix that works wherever a setting was found to cure it.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from random_network import Network

ROOT = Path(__file__).resolve().parent.parent
RECORDINGS = ROOT / "cli/tests/stacks"


def settings(network: Network, profile: str, dice: random.Random) -> list[str]:
    """Sets some of what people set, rightly or not. Returns the flags for `explain`."""
    first = network.hosts[0]
    names = [card["name"] for card in first["interfaces"]]
    listed = ",".join(dice.sample(names, dice.choice([1, 1, min(2, len(names))])))
    if profile.startswith("ompi"):
        choices = [[], [], ["btl_tcp_if_include", listed], ["btl_tcp_if_exclude", f"lo,{listed}"]]
        chosen = dice.choice(choices)
        return ["--mpirun-on", "node0", *(["--mca", *chosen] if chosen else [])]
    if profile == "gloo":
        own = network.addresses(first)
        network.env["MASTER_ADDR"] = dice.choice(
            [own[0]] * 6 + [dice.choice(own)] * 2 + ["node0"] * 3
        )
        for host in network.hosts:
            held = network.addresses(host)
            odd = [["127.0.1.1"], [], [dice.choice(held)], held, ["127.0.1.1", held[0]]]
            if dice.random() < 0.4:
                host["names"] = {host["name"]: dice.choice(odd)}
        if dice.random() < 0.4:
            network.env["GLOO_SOCKET_IFNAME"] = listed
        return []
    for name, chance, values in [
        ("UCX_TLS", 0.5, ["tcp,self"]),
        ("UCX_NET_DEVICES", 0.3, [listed, listed, f"^{listed}"]),
        ("UCX_TCP_AF_PRIO", 0.1, ["inet6,inet"]),
        ("UCX_TCP_PORT_RANGE", 0.2, ["50000-50100"]),
        ("UCX_TCP_BRIDGE_ENABLE", 0.1, ["y"]),
    ]:
        if dice.random() < chance:
            network.env[name] = dice.choice(values)
    return []


def explain(wireup: str, path: Path, profile: str, flags: list[str]) -> Any:
    command = [wireup, "explain", str(path), "--profile", profile, "--confirm", "--json"]
    done = subprocess.run(
        [*command, "--ignore-environment", *flags], capture_output=True, text=True, check=False
    )
    if done.returncode not in (0, 1, 4):
        sys.exit(f"{path}: {done.stderr}")
    return json.loads(done.stdout)


def told(answer: Any, profile: str) -> tuple[bool, str]:
    """Whether the two agree, and what each did."""
    verdict, real = answer["profiles"][profile], answer["confirmation"]
    seen = sorted({real["as_given"]["outcome"], real["as_given"]["reverse_outcome"]})
    words = f"{verdict['kind'] or 'connects'}, really {' or '.join(seen)}"
    if verdict["by_chance"]:
        words = f"by chance {words}"
    if real["with_fix"]:
        words += f", with the fix {real['with_fix']['outcome']}"
    return real["agrees"] is True, words


def on_random(wireup: str, profile: str, seed: int, kept: Path | None) -> tuple[bool, str]:
    dice = random.Random(f"{profile.split('-')[0]} {seed}")
    network = Network(dice)
    flags = settings(network, profile, dice)
    with tempfile.TemporaryDirectory() as folder:
        agrees, words = told(explain(wireup, network.save(Path(folder)), profile, flags), profile)
        if not agrees:
            print(f"seed {seed} DISAGREES: {words} {' '.join(flags)}", flush=True)
            if kept:
                shutil.copytree(folder, kept / f"{profile}-{seed}", dirs_exist_ok=True)
    return agrees, words


def curable(profile: str) -> Iterator[Path]:
    """A fault that no capture shows is in a scenario of the same name."""
    for folder in sorted(RECORDINGS.glob(f"{profile.split('-')[0]}-*")):
        if json.loads((folder / "observed.json").read_text())[profile].get("fix"):
            scenario = ROOT / "scenarios/stacks" / f"{folder.name}.toml"
            yield scenario if scenario.exists() else folder


def on_recording(wireup: str, profile: str, path: Path) -> tuple[bool, str]:
    answer = explain(wireup, path, profile, [])
    agrees, words = told(answer, profile)
    agrees = agrees and answer["confirmation"]["with_fix"] is not None
    if not agrees:
        print(f"{path.name} DISAGREES: {words}", flush=True)
    return agrees, words


def main() -> None:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        match sys.argv[1:]:
            case [wireup, profile, "--recordings"]:
                results = list(
                    pool.map(lambda it: on_recording(wireup, profile, it), curable(profile))
                )
            case [wireup, profile, first, last, *folder]:
                kept, seeds = Path(folder[0]) if folder else None, range(int(first), int(last))
                results = list(pool.map(lambda it: on_random(wireup, profile, it, kept), seeds))
            case _:
                sys.exit(__doc__)
    for words, times in Counter(words for _, words in results).most_common():
        print(f"{times:4}  {words}")
    agreed = sum(agrees for agrees, _ in results)
    print(f"{profile}: {agreed} of {len(results)} agree")
    sys.exit(not results or agreed < len(results))


if __name__ == "__main__":
    main()
