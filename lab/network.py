"""Builds a recorded network out of namespaces, bridges, veth pairs and nftables rules."""

import json
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]
SWITCH = "switch"
RESET = "reject with tcp reset"


@dataclass
class Network:
    """The namespaces are never removed: they end with lab/isolated."""

    recording: Path
    prefix: str

    def __post_init__(self) -> None:
        self.observed: Json = self.read("observed.json")
        self.hosts = sorted(path.name.split(".")[0] for path in self.recording.glob("*.addr.json"))

    def read(self, name: str) -> Any:
        path = self.recording / name
        return json.loads(path.read_text()) if path.exists() else []

    def enter(self, host: str) -> list[str]:
        """The start of a command that runs on `host`."""
        return ["ip", "netns", "exec", f"{self.prefix}-{host}"]

    def run(self, host: str, command: str, lines: list[str] | None = None) -> str:
        script = "".join(f"{line}\n" for line in lines or [])
        return subprocess.check_output(self.enter(host) + command.split(), input=script, text=True)

    def build(self) -> None:
        self.add_namespace(SWITCH, ["ipv6.conf.default.disable_ipv6=1"])
        segments = self.observed["segments"]
        bridges = [f"link add br{n} up type bridge mcast_snooping 0" for n in range(len(segments))]
        self.run(SWITCH, "ip -batch -", bridges)
        rp_filter = self.observed["rp_filter"]
        for host in self.hosts:
            self.add_namespace(
                host, [f"ipv4.conf.{scope}.rp_filter={rp_filter}" for scope in ("all", "default")]
            )
            self.add_interfaces(host, self.read(f"{host}.addr.json"))
            self.add_routes(host)
        for router in self.observed["routers"]:
            self.add_namespace(router["name"], ["ipv4.ip_forward=1", "ipv4.conf.all.rp_filter=0"])
            self.add_interfaces(router["name"], [as_captured(nic) for nic in router["interfaces"]])
        for rule in self.observed["firewall"]:
            match = f'iifname "{rule["iface"]}" tcp flags & (syn|ack) == syn'
            verdict = "drop" if rule["action"] == "drop" else RESET
            chain = f"type filter hook input priority 0; {match} {verdict};"
            self.run(rule["host"], "nft -f -", [f"table inet lab {{ chain in {{ {chain} }}; }}"])
        for host in self.hosts:
            self.await_recorded_carriers(host)

    def add_namespace(self, host: str, settings: list[str]) -> None:
        subprocess.run(["ip", "netns", "add", f"{self.prefix}-{host}"], check=True)
        lines = []
        for setting in ["ipv6.conf.default.accept_dad=0", *settings]:
            key, value = setting.split("=")
            lines.append(f"echo {value} >/proc/sys/net/{key.replace('.', '/')}")
        self.run(host, "sh -e", lines)

    def add_interfaces(self, host: str, interfaces: list[Json]) -> None:
        here, at_switch = ["link set lo up"], []
        for position, nic in enumerate(interfaces):
            name, port = nic["ifname"], f"{host}-{position}"
            if name == "lo":
                continue
            hardware = f"address {nic['address']}" if "address" in nic else ""
            here.append(
                f"link add {name} {hardware} mtu {nic['mtu']}"
                f" type veth peer name {port} netns {self.prefix}-{SWITCH}"
            )
            here += [f"addr add {text} dev {name}" for text in addresses(nic)]
            if "UP" in nic["flags"]:
                here.append(f"link set {name} up")
            # An interface whose far end stays down has no carrier.
            if "NO-CARRIER" not in nic["flags"]:
                at_switch.append(f"link set {port} mtu {self.observed['switch_mtu']} up")
            for number, members in enumerate(self.observed["segments"].values()):
                if f"{host}/{name}" in members:
                    at_switch.append(f"link set {port} master br{number}")
        self.run(host, "ip -batch -", here)
        self.run(SWITCH, "ip -batch -", at_switch)
        for nic in interfaces:
            # Offloaded segments would pass a switch that is too small for them.
            if nic["ifname"] != "lo" and nic["mtu"] != self.observed["switch_mtu"]:
                self.run(host, f"ethtool -K {nic['ifname']} tso off gso off")

    def add_routes(self, host: str) -> None:
        lines = [
            f"route add {route['dst']} dev {route['dev']}"
            + (f" via {route['gateway']}" if "gateway" in route else "")
            + (f" metric {route['metric']}" if "metric" in route else "")
            for route in self.read(f"{host}.route.json") + self.read(f"{host}.route6.json")
            if route.get("protocol") != "kernel"
        ]
        self.run(host, "ip -batch -", lines)

    def await_recorded_carriers(self, host: str) -> None:
        def live(interfaces: list[Json]) -> set[str]:
            return {nic["ifname"] for nic in interfaces if nic["operstate"] == "UP"}

        recorded = live(self.read(f"{host}.addr.json"))
        for _ in range(300):
            if recorded <= live(json.loads(self.run(host, "ip -j link"))):
                return
            time.sleep(0.2)
        raise RuntimeError(f"{self.recording.name}: the links of {host} did not come up")


def as_captured(nic: Json) -> Json:
    """A router's interface, in the form that `ip -j addr` gives."""
    local, length = nic["addr"].split("/")
    address = {"local": local, "prefixlen": length, "scope": "global"}
    return {"ifname": nic["name"], "mtu": 1500, "flags": ["UP"], "addr_info": [address]}


def addresses(nic: Json) -> list[str]:
    return [
        f"{info['local']}/{info['prefixlen']}"
        + (f" label {info['label']}" if "label" in info else "")
        for info in nic["addr_info"]
        if info["scope"] == "global"
    ]
