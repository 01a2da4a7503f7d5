#!/usr/bin/env python3
"""usage: lab/isolated lab/sites.py WIREUP [--prefix OPEN_MPI] [--record] [SITE...]

Builds the networks of lab/sites.toml, or the named ones, and captures each with `wireup collect`.
Real Open MPI must do what `wireup explain` predicts, and where it fails, it must connect with the
proposed fix. It is Debian's Open MPI unless --prefix names another. --record stores the captures,
the log and the outcome in cli/tests/sites, to which `cargo test` holds `explain`.
"""

import argparse
import itertools
import json
import re
import shlex
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from network import Json, Site
from open_mpi import OpenMpi, Run

RECORDED = Path(__file__).resolve().parent.parent / "cli/tests/sites"
# A stall outlasts the lab's patience.
OUTCOMES = {None: "connected", "stall": "hang"}
# As nftables and as iptables spell it.
TRAFFIC = {
    "loopback": ("iif lo", "-i lo"),
    "replies": ("ct state established,related", "-m state --state ESTABLISHED,RELATED"),
}


def command(site: Site) -> list[str]:
    each = site.plan.get("ranks_per_host", 1)
    words = ["mpirun", "--host", ",".join(f"{host}:{each}" for host in site.hosts)]
    words += ["-np", str(ranks(site))]
    for key, value in {"pml": "ob1", "btl": "^openib,ofi,uct", **site.plan.get("mca", {})}.items():
        words += ["--mca", key, value]
    return [*words, "./app"]


def ranks(site: Site) -> int:
    return len(site.hosts) * int(site.plan.get("ranks_per_host", 1))


def explain(wireup: str, captures: Path, profile: str, words: list[str]) -> Json:
    question = [wireup, "explain", str(captures), "--json", "--ignore-environment"]
    question += ["--profile", profile, "--", *words]
    answer = subprocess.run(question, stdout=subprocess.PIPE, check=False).stdout
    verdict: Json = json.loads(answer)["profiles"][profile]
    return verdict


def add_rules(site: Site, remedy: Json) -> list[str]:
    """Does as the fix says: rules at the top of each input chain. Returns them."""
    rules, hosts = [], []
    if ports := remedy["open"]:
        first, last, hosts = ports["first"], ports["last"], ports["hosts"]
        rules.append((f"tcp dport {first}-{last}", f"-p tcp --dport {first}:{last}"))
    if admit := remedy["admit"]:
        hosts = admit["hosts"]
        rules += [TRAFFIC[kind] for kind in admit["traffic"]]
    for host, (for_nft, for_iptables) in itertools.product(hosts, rules):
        for item in json.loads(site.run(host, "nft -j list chains"))["nftables"]:
            if (chain := item.get("chain", {})).get("hook") == "input":
                where = f"{chain['family']} {chain['table']} {chain['name']}"
                site.run(host, f"nft insert rule {where} {for_nft} accept")
        if site.run(host, "cat /proc/net/ip_tables_names"):
            site.run(host, f"iptables-legacy -I INPUT {for_iptables} -j ACCEPT")
    return [f"`{for_nft} accept`" for for_nft, _ in rules]


def record(name: str, captures: Path, words: list[str], profile: str, run: Run) -> None:
    folder = RECORDED / name
    folder.mkdir(parents=True, exist_ok=True)
    for capture in captures.iterdir():
        (folder / capture.name).write_text(json.dumps(json.loads(capture.read_text())) + "\n")
    (folder / "command.txt").write_text(shlex.join(words) + "\n")
    # The program's own lines are of no interest.
    (folder / f"{profile}.log").write_text(re.sub(r"(?m)^(ready|\d+ \d+)\n", "", run.log))
    observed = folder / "observed.json"
    runs = json.loads(observed.read_text()) if observed.exists() else {}
    runs[profile] = {"outcome": run.outcome, "started": run.started}
    observed.write_text(json.dumps(runs, sort_keys=True) + "\n")


def check(wireup: str, mpi: OpenMpi, name: str, site: Site, *, records: bool) -> bool:
    site.build()
    captures = mpi.work / name
    for host in site.hosts:
        site.run(host, f"{wireup} collect --out {captures} --name {host}")
    profile, words = f"ompi-{mpi.version[0]}", command(site)
    verdict = explain(wireup, captures, profile, words)
    run = mpi.run(site, ranks(site), words[1:-1], site.plan.get("more_s", 0))
    if records:
        record(name, captures, words, profile, run)
    predicted = OUTCOMES.get(verdict["kind"], verdict["kind"])
    starts = verdict["stage"] in (None, "messages")
    is_right = (predicted, starts) == (run.outcome, run.started)
    print(f"{name}: {run.outcome}{'' if run.started else ' before its ranks start'}", end="")
    print(", as predicted" if is_right else f", but predicted {predicted} at {verdict['stage']}")
    if run.outcome == "connected":
        return is_right
    if not (remedy := verdict["remedy"]):
        print("  there is no fix")
        return is_right and bool(site.plan.get("no_fix"))
    rules = add_rules(site, remedy)
    fixed = mpi.run(site, ranks(site), shlex.split(remedy["command"])[1:-1])
    print(f"  {fixed.outcome} with {' and '.join([remedy['flags'], *rules])}")
    if fixed.outcome != "connected":
        print(fixed.log)
    return is_right and fixed.outcome == "connected"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("wireup")
    parser.add_argument("sites", nargs="*")
    parser.add_argument("--prefix", type=Path)
    parser.add_argument("--record", action="store_true")
    args = parser.parse_intermixed_args()
    plans = tomllib.loads(Path(__file__).with_name("sites.toml").read_text())
    with tempfile.TemporaryDirectory() as work:
        mpi = OpenMpi(Path(work), args.prefix)
        passed = [
            check(args.wireup, mpi, name, Site(f"site{number}", plans[name]), records=args.record)
            for number, name in enumerate(args.sites or plans)
        ]
    print(f"{sum(passed)} of {len(passed)} sites are right under Open MPI {mpi.version}")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
