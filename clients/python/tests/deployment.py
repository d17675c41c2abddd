"""What the tests do to the servers, whether there is one or a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cacheguard.connections import Argument
from local_server import HOST, Server, wait_until

# Longer than any test takes, so that only the test's own steps end a lease, wait or value.
LONG_MS = 30_000


@dataclass(frozen=True)
class Deployment:
    nodes: list[Server]

    @property
    def address(self) -> dict[str, Any]:
        return {"url": self.nodes[0].url, "cluster": len(self.nodes) > 1}

    def send_to_all(self, *command: Argument) -> list[Any]:
        return [node.send(*command) for node in self.nodes]

    def stat(self, name: str) -> int:
        return sum(stats[name.encode()] for stats in self.send_to_all("CACHE.STATS"))

    def leases(self) -> int:
        """Unlike loads_in_flight, it leaves out those that an earlier test abandoned."""
        keys = [(node, key) for node in self.nodes for key in node.send("KEYS", "*")]
        return sum(node.send("CACHE.INSPECT", key)[b"lease_ms"] is not None for node, key in keys)

    def calls(self, command: str) -> int:
        every = [node.client.info("commandstats") for node in self.nodes]
        return sum(stats.get(f"cmdstat_{command}", {"calls": 0})["calls"] for stats in every)

    def reset(self) -> None:
        self.send_to_all("FLUSHALL")
        self.send_to_all("CACHE.RESETSTATS")
        self.send_to_all("CONFIG", "RESETSTAT")
        self.send_to_all("CONFIG", "SET", "cacheguard.policies", "", "cacheguard.deny-callers", "")

    @contextmanager
    def refusing_writes(self, error: str) -> Iterator[None]:
        try:
            for node in self.nodes:
                _refuse_writes(node, error)
            yield
        finally:
            self.send_to_all("CONFIG", "SET", "min-replicas-to-write", 0, "maxmemory", 0)
            self.send_to_all("CONFIG", "SET", "save", "")
            if error == "READONLY":
                self.send_to_all("REPLICAOF", "NO", "ONE")

    @contextmanager
    def migrating(self, key: str) -> Iterator[None]:
        """Moves the key's slot to the other node. Its keys go last."""
        slot = self.nodes[0].send("CLUSTER", "KEYSLOT", key)
        ranges = self.nodes[0].send("CLUSTER", "SLOTS")
        (port,) = (owner[1] for first, last, owner in ranges if first <= slot <= last)
        source, target = sorted(self.nodes, key=lambda node: node.port != port)
        source_id, target_id = source.send("CLUSTER", "MYID"), target.send("CLUSTER", "MYID")
        target.send("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source.send("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        try:
            yield
        finally:
            for name in source.send("CLUSTER", "GETKEYSINSLOT", slot, 1000):
                source.send("MIGRATE", HOST, target.port, name, 0, LONG_MS)
            for node in (target, source):
                node.send("CLUSTER", "SETSLOT", slot, "NODE", target_id)


def _refuse_writes(node: Server, error: str) -> None:
    match error:
        case "READONLY":
            # A replica of itself never syncs, so it keeps its data.
            node.send("REPLICAOF", HOST, node.port)
        case "NOREPLICAS":
            node.send("CONFIG", "SET", "min-replicas-to-write", 1)
        case "OOM":
            node.send("CONFIG", "SET", "maxmemory", 1)
        case "MISCONF":
            # A snapshot can't be renamed over a directory.
            (node.directory / "dump.rdb").mkdir(exist_ok=True)
            node.send("CONFIG", "SET", "save", "3600 1000000")
            node.send("BGSAVE")
            wait_until(lambda: node.client.info()["rdb_last_bgsave_status"] == "err")
