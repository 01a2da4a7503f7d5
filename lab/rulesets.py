#!/usr/bin/env python3
"""usage: lab/isolated lab/rulesets.py [--record]

Loads each firewall of sim/tests/firewalls into Linux, and dials it from several addresses on
several ports. What happens must be what NAME.fates says, to which `cargo test` holds the readers.
With --record it writes those files.
"""

import errno
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FIREWALLS = Path(__file__).parent.parent / "sim/tests/firewalls"
PORTS = (22, 23, 80, 1023, 5000, 7005, 8080, 50000, 50100, 60001)
# The interface at both ends, the dialler's address, the firewall's, and the length of the subnet.
PATHS = (
    ("eth0", "10.0.0.2", "10.0.0.1", 24),
    ("eth0", "10.0.0.66", "10.0.0.1", 24),
    ("eth0", "10.9.0.2", "10.9.0.1", 24),
    ("eth0", "fd00::2", "fd00::1", 64),
    ("ib0", "10.1.0.2", "10.1.0.1", 24),
)
ERRORS: dict[int | None, str] = {
    errno.ECONNREFUSED: "refused",
    errno.EHOSTUNREACH: "no-host",
    errno.ENETUNREACH: "no-net",
    errno.EACCES: "denied",
}
LOADERS = {"iptables": "iptables-restore", "ip6tables": "ip6tables-restore"}
# Long enough for one more SYN, should a busy machine lose the first.
PATIENCE_S = 2.5


def inside(name: str, script: str) -> str:
    return subprocess.check_output(["ip", "netns", "exec", name, "sh", "-ec", script], text=True)


def build(name: str) -> None:
    for host in (name, f"{name}-dialler"):
        subprocess.run(["ip", "netns", "add", host], check=True)
        inside(host, "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad")
    inside(
        name, "echo 0 >/proc/sys/net/ipv4/icmp_ratemask; echo 0 >/proc/sys/net/ipv6/icmp/ratelimit"
    )
    for nic in {path[0] for path in PATHS}:
        inside(name, f"ip link add {nic} up type veth peer name {nic} netns {name}-dialler")
        inside(f"{name}-dialler", f"ip link set {nic} up")
    for nic, source, target, length in PATHS:
        inside(name, f"ip addr replace {target}/{length} dev {nic}")
        inside(f"{name}-dialler", f"ip addr add {source}/{length} dev {nic}")
    saved = {loader: FIREWALLS / f"{name}.{kind}.txt" for kind, loader in LOADERS.items()}
    loads = [f"{loader} <{path}" for loader, path in saved.items() if path.exists()]
    inside(name, "; ".join(loads) or f"nft -f {FIREWALLS}/{name}.nft.txt")


def listen() -> None:
    """Until its input ends."""
    listeners = [
        socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        for port in PORTS
    ]
    print(len(listeners), flush=True)
    sys.stdin.read()


def fate(source: str, target: str, port: int) -> str:
    try:
        socket.create_connection((target, port), PATIENCE_S, (source, 0)).close()
    except TimeoutError:
        return "silent"
    except OSError as error:
        return ERRORS[error.errno]
    return "open"


def dial() -> None:
    print(f"{'nic':5}{'from':11}{'to':10}" + " ".join(f"{port:<7}" for port in PORTS).rstrip())
    with ThreadPoolExecutor(len(PATHS) * len(PORTS)) as pool:
        rows = [[pool.submit(fate, *path[1:3], port) for port in PORTS] for path in PATHS]
    for (nic, source, target, _), row in zip(PATHS, rows, strict=True):
        fates = " ".join(f"{cell.result():7}" for cell in row)
        print(f"{nic:5}{source:11}{target:10}{fates.rstrip()}")


def main(record: bool) -> None:
    for name in sorted({path.name.split(".")[0] for path in FIREWALLS.glob("*.txt")}):
        build(name)
        command = ["ip", "netns", "exec", name, __file__, "listen"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as listener:
            assert listener.stdout
            listener.stdout.readline()
            seen = inside(f"{name}-dialler", f"{__file__} dial")
        recorded = FIREWALLS / f"{name}.fates"
        if record:
            recorded.write_text(seen)
        if seen != recorded.read_text():
            sys.exit(f"{name}: Linux does not do as {recorded.name} says, but:\n{seen}")
        print(f"{name}: as recorded")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["listen"]:
            listen()
        case ["dial"]:
            dial()
        case [] | ["--record"]:
            main(len(sys.argv) > 1)
        case _:
            sys.exit(__doc__)
