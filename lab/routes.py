#!/usr/bin/env python3
"""usage: lab/isolated lab/routes.py WIREUP

`collect` must read unusual routes, rules, firewalls and names as the kernel has them, and `real` must
name a route that refuses a dial.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

# What `ip route add` is given, and the kind, gateway and interface that `collect` must store.
ROUTES: dict[str, tuple[str, str | None, str | None] | None] = {
    "10.1.0.0/16 via inet6 fe80::1 dev eth0": ("unicast", "fe80::1", "eth0"),
    "10.2.0.0/16 nhid 1": ("unicast", "192.0.2.9", "eth0"),
    "10.3.0.0/16 nhid 3": ("unicast", "192.0.2.8", "eth0"),
    "10.4.0.0/16 nexthop via inet6 fe80::2 dev eth0 nexthop via 192.0.2.7": (
        "unicast",
        "fe80::2",
        "eth0",
    ),
    "10.5.0.0/16 nhid 4": ("blackhole", None, None),
    "local 10.6.0.0/16 dev lo table main": ("local", None, None),
    "prohibit 10.7.0.0/16": ("prohibit", None, None),
    "10.8.0.0/16 tos 0x10 via 192.0.2.9": None,
    "2001:db8:1::/64 from 2001:db8:2::/64 dev eth0": ("unicast", None, "eth0"),
    "10.9.0.0/16 via 192.0.2.9 table 51820 mtu 1280": ("unicast", "192.0.2.9", "eth0"),
}
# What `ip rule add` is given, and the keys that `collect` must store.
RULES: dict[str, dict[str, Any]] = {
    "from 10.1.0.0/16 iif lo lookup 51820": {"from": "10.1.0.0/16", "iif": "lo"},
    "not fwmark 7 lookup 9": {"not": True, "tagged_only": True},
    "lookup main suppress_prefixlength 0": {
        "action": {"lookup": {"table": 254, "suppress_prefix_length": 0}}
    },
    "to 10.7.0.0/16 ipproto tcp dport 80-89 prohibit": {
        "protocol": 6,
        "destination_ports": {"start": 80, "end": 89},
        "action": "prohibit",
    },
    "sport 5 goto 32766": {"source_ports": {"start": 5, "end": 5}, "action": {"goto": 32766}},
}
REFUSALS = {
    "unreachable": "host unreachable",
    "blackhole": "invalid argument",
    "prohibit": "permission denied",
}


def ip(*commands: str) -> None:
    batch = "\n".join(commands).encode("latin-1")
    subprocess.run(["ip", "-batch", "-"], input=batch, check=True)


def collect(wireup: str, *before: str) -> Any:
    subprocess.run([*before, wireup, "collect", "--out", "."], check=True, capture_output=True)
    return json.loads(Path("localhost.wireup.json").read_text())


def check_firewall(wireup: str) -> None:
    def listed() -> list[str]:
        firewall = collect(wireup)["firewall"]
        assert firewall["unread"] is None, firewall
        return [listing["command"] for listing in firewall["listings"]]

    assert listed() == []
    subprocess.run(["nft", "add table inet own"], check=True)
    assert listed() == ["nft list ruleset"]
    assert Path("localhost.wireup.json").stat().st_mode & 0o077 == 0, "others can read the rules"
    for tool in ("iptables-nft", "ip6tables-legacy"):
        subprocess.run([tool, "-A", "INPUT", "-p", "tcp", "--dport", "1", "-j", "DROP"], check=True)
    assert listed() == ["iptables-nft-save", "nft list ruleset", "ip6tables-legacy-save"]
    without_rights = collect(wireup, "setpriv", "--bounding-set=-net_admin")["firewall"]
    assert without_rights["unread"] == "only root may list it", without_rights
    print("collect listed three kinds of firewall, and said when it could not")


def check_collect(wireup: str) -> None:
    Path("/proc/sys/net/ipv4/nexthop_compat_mode").write_text("0")
    ip(
        "nexthop add id 1 via 192.0.2.9 dev eth0",
        "nexthop add id 2 via 192.0.2.8 dev eth0",
        "nexthop add id 3 group 2/1",
        "nexthop add id 4 blackhole",
        "link set eth0 alias caf\xe9",
        "link add caf\xe9 type veth peer name many",
        *(f"link property add dev many altname {n:0120}" for n in range(400)),
    )
    for route in ROUTES:
        subprocess.run(["ip", "route", "add", *route.split()], check=True)
    ip(*(f"rule add priority {priority} {rule}" for priority, rule in enumerate(RULES, 1)))
    ip("rule add priority 99 uidrange 5-6 lookup 9")
    host = collect(wireup)
    stored = {route["to"]: (route["kind"], route["via"], route["dev"]) for route in host["routes"]}
    for route, expected in ROUTES.items():
        to = next(word for word in route.split() if "/" in word)
        assert stored.get(to) == expected, (route, stored.get(to))
    routes = {route["to"]: route for route in host["routes"]}
    assert (routes["10.9.0.0/16"]["table"], routes["10.9.0.0/16"]["mtu"]) == (51820, 1280)
    assert routes["10.3.0.0/16"]["other_hops"] == [{"via": "192.0.2.9", "interface": "eth0"}]
    assert routes["10.4.0.0/16"]["other_hops"] == [{"via": "192.0.2.7", "interface": "eth0"}]
    assert routes["2001:db8:1::/64"]["from"] == "2001:db8:2::/64"
    rules = {rule["priority"]: rule for rule in host["rules"]}
    for priority, keys in enumerate(RULES.values(), 1):
        assert keys.items() <= rules[priority].items(), rules[priority]
    assert host["policy_routing"] and host["odd_rules"] == [99]
    names = {interface["name"] for interface in host["interfaces"]}
    assert names >= {"caf\\xe9", "many"}, names
    print(f"collect read {len(ROUTES)} unusual routes, and every interface")


def run_two_ranks(wireup: str) -> Any:
    """Rank 0 is here, and rank 1 is in the namespace `far`."""
    command = [wireup, "real", "job.toml", "--json"]
    job = os.environ | {"WIREUP_SIZE": "2"}
    with subprocess.Popen(["ip", "netns", "exec", "far", *command], env=job | {"WIREUP_RANK": "1"}):
        near = subprocess.run(
            command, env=job | {"WIREUP_RANK": "0"}, stdout=subprocess.PIPE, check=False
        )
    return json.loads(near.stdout)


def check_refusals(wireup: str) -> None:
    Path("job.toml").write_text(
        "protocol = { name = 'tcp', profile = 'ompi-4', mca = { btl_tcp_if_include = 'eth1' } }\n"
        "workload = { order = 'in-turn' }\n"
        "time_limit = '20s'\n"
    )
    ip("netns add far")
    for name, net in [("eth1", "10.20.0"), ("eth2", "10.21.0")]:
        ip(
            f"link add {name} up type veth peer name {name} netns far",
            f"addr add {net}.1/24 dev {name}",
            f"netns exec far ip addr add {net}.2/24 dev {name}",
            f"netns exec far ip link set {name} up",
        )
    for kind, error in REFUSALS.items():
        ip(f"route replace {kind} 10.20.0.2/31")
        [rail] = run_two_ranks(wireup)["dead_rails"]
        assert rail["problem"] == f"{error}, because of the route `{kind} 10.20.0.2/31`", rail
    print(f"real named {len(REFUSALS)} refusing routes")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    program = str(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        check_firewall(program)
        check_collect(program)
        check_refusals(program)
