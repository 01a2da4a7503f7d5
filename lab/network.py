"""Builds a network out of namespaces, bridges, veth pairs and nftables rules."""

import json
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]
SWITCH = "switch"
RESET = "reject with tcp reset"
FIREWALLS = Path(__file__).resolve().parent.parent / "sim/tests/firewalls"


@dataclass
class Namespaces:
    """One for each host. They are never removed: they end with lab/isolated."""

    prefix: str

    def enter(self, host: str) -> list[str]:
        """The start of a command that runs on `host`."""
        return ["ip", "netns", "exec", f"{self.prefix}-{host}"]

    def run(self, host: str, command: str, lines: list[str] | None = None) -> str:
        script = "".join(f"{line}\n" for line in lines or [])
        return subprocess.check_output(self.enter(host) + command.split(), input=script, text=True)

    def add_namespace(self, host: str, settings: list[str]) -> None:
        subprocess.run(["ip", "netns", "add", f"{self.prefix}-{host}"], check=True)
        lines = []
        for setting in ["ipv6.conf.default.accept_dad=0", *settings]:
            key, value = setting.split("=")
            lines.append(f"echo {value} >/proc/sys/net/{key.replace('.', '/')}")
        self.run(host, "sh -e", lines)

    def await_carriers(self, host: str, names: set[str]) -> None:
        for _ in range(300):
            if names <= live(json.loads(self.run(host, "ip -j link"))):
                return
            time.sleep(0.2)
        raise RuntimeError(f"the links of {self.prefix}-{host} did not come up")


@dataclass
class Network(Namespaces):
    """One that was recorded."""

    recording: Path

    def __post_init__(self) -> None:
        self.observed: Json = self.read("observed.json")
        self.hosts = sorted(path.name.split(".")[0] for path in self.recording.glob("*.addr.json"))

    def read(self, name: str) -> Any:
        path = self.recording / name
        return json.loads(path.read_text()) if path.exists() else []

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
            self.await_carriers(host, live(self.read(f"{host}.addr.json")))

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


@dataclass
class Site(Namespaces):
    """One of lab/sites.toml, which says what its keys mean."""

    plan: Json

    def __post_init__(self) -> None:
        self.hosts = [f"node{number}" for number in range(self.plan.get("hosts", 2))]
        self.switches: set[str] = set()

    def build(self) -> None:
        self.add_namespace(SWITCH, ["ipv6.conf.default.disable_ipv6=1"])
        lax = ["ipv4.conf.all.rp_filter=0", "ipv4.conf.default.rp_filter=0"]
        if "router" in self.plan:
            self.add_namespace("router", ["ipv4.ip_forward=1", *lax])
            self.plug_in("router", self.plan["router"]["nics"])
        for number, host in enumerate(self.hosts, 11):
            own = self.plan.get(host, {})
            self.add_namespace(host, lax)
            nics = own.get("nics", self.plan["nics"])
            self.plug_in(host, [nic.replace("N/", f"{number}/") for nic in nics])
            setup = [self.plan.get("setup", ""), own.get("setup", "")]
            self.run(host, "sh -e", [f"N={number} FIREWALLS={FIREWALLS}", *setup])

    def plug_in(self, host: str, nics: list[str]) -> None:
        here, at_switch, cabled = ["link set lo up"], [], []
        for position, (name, switch, *nets) in enumerate(nic.split() for nic in nics):
            port = f"{host}-{position}"
            if switch == "-":
                here.append(f"link add {name} up type bridge")
            else:
                far_end = f"peer name {port} netns {self.prefix}-{SWITCH}"
                here.append(f"link add {name} up type veth {far_end}")
                if switch not in self.switches:
                    at_switch.append(f"link add {switch} up type bridge mcast_snooping 0")
                    self.switches.add(switch)
                at_switch.append(f"link set {port} master {switch} up")
                cabled.append(name)
            here += [f"addr add {net} dev {name}" for net in nets]
        self.run(host, "ip -batch -", here)
        self.run(SWITCH, "ip -batch -", at_switch)
        self.await_carriers(host, set(cabled))


def live(interfaces: list[Json]) -> set[str]:
    return {nic["ifname"] for nic in interfaces if nic["operstate"] == "UP"}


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
