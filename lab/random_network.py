"""Random networks of two or three hosts, with the oddities of real sites, as scenario files."""

import json
import random
from pathlib import Path
from typing import Any

Table = dict[str, Any]

RAILS = ["plain"] * 7 + [
    "dual",
    "dual",
    "ipv6",
    "routed",
    "routed",
    "split",
    "apart",
    "mask",
    "lacking",
]
FIREWALL = """table inet filter {{
  chain input {{
    type filter hook input priority filter; policy accept;
    iifname "{card}" tcp dport != {{ {ports} }} ct state new {action}
  }}
}}
"""


def inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {inline(it)}" for key, it in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    return json.dumps(value)


class Network:
    def __init__(self, dice: random.Random) -> None:
        self.dice = dice
        count = dice.choice([2, 2, 2, 3])
        self.hosts: list[Table] = [
            {"name": f"node{at}", "interfaces": [], "routes": []} for at in range(count)
        ]
        self.router: Table = {"name": "router", "ranks": 0, "forwards": True, "interfaces": []}
        self.segments: dict[str, list[str]] = {}
        self.env: dict[str, str] = {}
        self.ruleset = ""
        for rail in range(dice.choice([1, 2, 2, 3])):
            # Most sites have one network that works.
            self.add_rail(rail, dice.choice(RAILS[:12] if rail == 0 else RAILS))
        self.add_extras()
        for host in self.hosts:
            if dice.random() < 0.2:
                dice.shuffle(host["interfaces"])
        if dice.random() < 0.25:
            self.add_firewall()

    def addresses(self, host: Table) -> list[str]:
        return [it.split("/")[0] for card in host["interfaces"] for it in card["addrs"]]

    def plug(
        self, host: Table, segment: str | None, name: str, addrs: list[str], **more: Any
    ) -> None:
        host["interfaces"].append({"name": name, "addrs": addrs, **more})
        if segment:
            self.segments.setdefault(segment, []).append(f"{host['name']}/{name}")

    def add_gateway(self, segment: str, net: str, mtu: int) -> str:
        if all(card["name"] != segment for card in self.router["interfaces"]):
            self.plug(self.router, segment, segment, [f"{net}.254/24"], mtu=mtu)
        return f"{net}.254"

    def add_rail(self, rail: int, kind: str) -> None:
        dice = self.dice
        base = dice.choice(["10.", "10.", "192.168", "172.20"]).replace("10.", f"10.{rail + 1}")
        more = {
            "mtu": dice.choice([1500, 1500, 9000]),
            "speed": dice.choice([10000] * 4 + [1000, 25000]),
        }
        stem = dice.choice(["eth"] * 6 + ["br", "mixed"])
        has_default = dice.random() < 0.35 and not any(
            route["to"] == "default" for route in self.hosts[0]["routes"]
        )
        numbers = dice.sample(range(1, 200), len(self.hosts))
        for at, (host, number) in enumerate(zip(self.hosts, numbers, strict=True)):
            net = f"{base}.{rail * 16 + (at if kind in ('routed', 'apart', 'mask') else 0)}"
            segment = f"rail{rail}" + (f"x{at}" if kind in ("routed", "apart", "split") else "")
            ipv4 = f"{net}.{number}/{20 if kind == 'mask' and at == 0 else 24}"
            ipv6 = f"2001:db8:{rail + 1}::{number}/64"
            addrs = {"dual": [ipv4, ipv6], "ipv6": [ipv6]}.get(kind, [ipv4])
            if kind == "lacking" and at == len(self.hosts) - 1:
                continue
            name = f"{['eno', 'ens', 'enp'][at] if stem == 'mixed' else stem}{rail}"
            self.plug(host, segment, name, addrs, **more)
            if kind == "routed" or (has_default and kind in ("plain", "dual")):
                to = "default" if has_default else f"{base}.{rail * 16}.0/20"
                host["routes"].append(
                    {"to": to, "via": self.add_gateway(segment, net, more["mtu"])}
                )

    def add_extras(self) -> None:
        dice = self.dice
        is_live = dice.random() < 0.6
        extras = {name for name in ["docker0", "usb0", "tun0"] if dice.random() < 0.17}
        is_tunnel_dead = dice.random() < 0.5
        for at, host in enumerate(self.hosts):
            if "docker0" in extras:
                self.plug(host, None, "docker0", ["172.17.0.1/16"], carrier=is_live)
            if "usb0" in extras:
                own = "169.254.3.1/24" if is_live else "192.168.99.2/24"
                self.plug(host, f"bmc{at}", "usb0", [own], speed=dice.choice([100, 10000]))
            if "tun0" in extras:
                self.plug(host, f"vpn{at * is_tunnel_dead}", "tun0", [f"10.200.0.{at + 1}/24"])

    def add_firewall(self) -> None:
        dice = self.dice
        guarded = dice.choice([self.hosts, self.hosts[:1], self.hosts[-1:]])
        self.ruleset = FIREWALL.format(
            card=dice.choice(guarded[0]["interfaces"])["name"],
            ports=dice.choice(["22", "22, 29500", "22, 29500, 50000-50100"]),
            action=dice.choice(["drop", "reject", "reject with tcp reset"]),
        )
        for host in guarded:
            host["ruleset"] = "rules.nft"

    def save(self, folder: Path) -> Path:
        tables: list[tuple[str, dict[str, Any]]] = [
            ("[protocol]", {"name": "tcp"}),
            ("[env]", self.env),
            ("[network.segments]", self.segments),
            *[("[[hosts]]", host) for host in [*self.hosts, self.router] if host["interfaces"]],
        ]
        lines = []
        for heading, table in tables:
            lines += [heading, *[f"{key} = {inline(value)}" for key, value in table.items()], ""]
        (folder / "rules.nft").write_text(self.ruleset)
        (folder / "network.toml").write_text("\n".join(lines))
        return folder / "network.toml"
