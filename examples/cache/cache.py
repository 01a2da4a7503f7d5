"""Connects on demand, and keeps only so many streams, as a wireup node.

A rank sends only on streams that it has dialled. To evict one it shuts it down, and it dials that
peer again only when the peer has closed its end too. The profile `racy` does not wait for that.
"""

import json
import struct
import sys
from dataclasses import asdict, dataclass, field
from typing import Any

Json = Any
GREETING = {
    "format": 1,
    "reusable": True,
    "links_per_rail": 2,
    "profiles": ["fixed", "racy"],
    "marks": ["evict", "send while closing"],
}
HEADER = struct.Struct(">QI")


@dataclass
class Peer:
    address: str | None = None
    # One of idle, asking, dialling, open and closing.
    stage: str = "idle"
    wanted: bool = False
    queued: list[Json] = field(default_factory=list)


class Cache:
    def __init__(self, start: Json) -> None:
        boot = start["boot"]
        self.rank: int = boot["rank"]
        self.ip: str = boot["fixed_addresses"][self.rank].rpartition(":")[0]
        self.size: int = start["settings"].get("size", 2)
        self.racy = start["profile"] == "racy"
        self.peers = [Peer() for _ in range(boot["size"])]
        # The peers whose streams are open, the least recently used first.
        self.recent: list[int] = []
        # For each accepted stream: its peer once that has said hello, and the bytes not yet decoded.
        self.accepted: dict[int, tuple[int | None, bytes]] = {}
        self.outputs: list[Json] = []
        self.ask("listen", listener=0, port="any", backlog=128)
        self.ask("count", name="evictions", by=0)

    def state(self) -> Json:
        accepted = {stream: (peer, data.hex()) for stream, (peer, data) in self.accepted.items()}
        peers = [asdict(peer) for peer in self.peers]
        return {"peers": peers, "recent": self.recent, "accepted": sorted(accepted.items())}

    def ask(self, kind: str, **fields: Json) -> None:
        self.outputs.append({kind: fields})

    def handle(self, event: Json) -> None:
        match event:
            case {"bound": {"port": {"Ok": port}}}:
                self.ask("put-key", key="address", value=f"{self.ip}:{port}".encode().hex())
                self.outputs.append("ready")
            case {"connect": {"peers": ranks, "sends_follow": False}}:
                for rank in ranks:
                    self.peers[rank].wanted = True
                    self.advance(rank)
            case {"send": {"peer": rank, "message": message}}:
                if self.peers[rank].stage == "closing":
                    self.ask("mark", name="send while closing")
                self.peers[rank].queued.append(message)
                self.advance(rank)
            case {"got-key": {"rank": rank, "value": value}}:
                self.peers[rank].address = bytes.fromhex(value).decode()
                self.enter(rank, "idle")
            case {"get-key-failed": {"rank": rank}}:
                self.ask("set-timer", timer=str(rank), after={"secs": 0, "nanos": 10_000_000})
            case {"fired": rank}:
                self.enter(int(rank), "idle")
            case {"connected": {"stream": stream}}:
                self.write(stream, "hello", self.rank, "")
                self.ask("link-up", peer=stream // 2, link={"stream": stream}, transport="tcp")
                self.enter(stream // 2, "open")
            case {"accepted": {"stream": stream}}:
                self.accepted[stream] = (None, b"")
            case {"read": {"stream": stream, "bytes": text}}:
                self.read(stream, bytes.fromhex(text))
            case {"end": {"stream": stream}}:
                self.ask("close", stream=stream)
                if self.accepted.pop(stream, None) is None:
                    self.recent = [rank for rank in self.recent if rank != stream // 2]
                    self.enter(stream // 2, "idle")
            case {"dial-failed": _} | {"broken": _} | {"bound": _}:
                self.ask("failed", reason="reset", detail="a socket failed")

    def enter(self, rank: int, stage: str) -> None:
        self.peers[rank].stage = stage
        self.advance(rank)

    def advance(self, rank: int) -> None:
        peer = self.peers[rank]
        if peer.stage == "open":
            for message in peer.queued:
                self.write(2 * rank, "a message", message["tag"], message["payload"])
            peer.queued, peer.wanted = [], False
            self.recent = [other for other in self.recent if other != rank] + [rank]
            if len(self.recent) > self.size:
                self.evict(self.recent.pop(0))
        elif peer.stage == "idle" and (peer.queued or peer.wanted):
            if peer.address is None:
                peer.stage = "asking"
                self.ask("get-key", rank=rank, key="address")
            else:
                peer.stage = "dialling"
                self.ask("dial", stream=2 * rank, peer=rank, to=peer.address)

    def evict(self, rank: int) -> None:
        self.ask("mark", name="evict")
        self.ask("count", name="evictions", by=1)
        self.ask("close" if self.racy else "shutdown", stream=2 * rank)
        self.peers[rank].stage = "idle" if self.racy else "closing"

    def write(self, stream: int, label: str, tag: int, payload: str) -> None:
        self.ask("label", text=label)
        self.ask("write", stream=stream, bytes=HEADER.pack(tag, len(payload) // 2).hex() + payload)

    def read(self, stream: int, data: bytes) -> None:
        peer, unread = self.accepted[stream]
        unread += data
        while len(unread) >= HEADER.size:
            tag, length = HEADER.unpack_from(unread)
            end = HEADER.size + length
            if len(unread) < end:
                break
            payload, unread = unread[HEADER.size : end], unread[end:]
            if peer is None:
                peer = tag
                self.ask("link-up", peer=peer, link={"stream": stream}, transport="tcp")
            else:
                self.ask("deliver", peer=peer, message={"tag": tag, "payload": payload.hex()})
        self.accepted[stream] = (peer, unread)


def main() -> None:
    print(json.dumps(GREETING), flush=True)
    for line in map(json.loads, sys.stdin):
        if "start" in line:
            node, tells_state = Cache(line["start"]), line["start"].get("tell_state", False)
        else:
            node.handle(line["input"])
        answer = {"step": line["step"], "outputs": node.outputs}
        if tells_state:
            answer["state"] = node.state()
        print(json.dumps(answer), flush=True)
        node.outputs.clear()


if __name__ == "__main__":
    main()
