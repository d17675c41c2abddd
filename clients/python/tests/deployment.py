"""What the tests do to the servers, whether there is one or a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from cacheguard._io.commands import as_map
from cacheguard.connections import Argument
from local_server import Server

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
        return sum(as_map(stats)[name.encode()] for stats in self.send_to_all("CACHE.STATS"))

    def leases(self) -> int:
        """Unlike loads_in_flight, it leaves out those that an earlier test abandoned."""
        keys = [(node, key) for node in self.nodes for key in node.send("KEYS", "*")]
        return sum(
            as_map(node.send("CACHE.INSPECT", key))[b"lease_ms"] is not None for node, key in keys
        )

    def calls(self, command: str) -> int:
        every = [node.client.info("commandstats") for node in self.nodes]
        return sum(stats.get(f"cmdstat_{command}", {"calls": 0})["calls"] for stats in every)

    def reset(self) -> None:
        self.send_to_all("FLUSHALL")
        self.send_to_all("CACHE.RESETSTATS")
        self.send_to_all("CONFIG", "RESETSTAT")
        self.send_to_all("CONFIG", "SET", "cacheguard.policies", "", "cacheguard.deny-callers", "")

    @contextmanager
    def refusing_writes(self) -> Iterator[None]:
        self.send_to_all("CONFIG", "SET", "min-replicas-to-write", 1)
        try:
            yield
        finally:
            self.send_to_all("CONFIG", "SET", "min-replicas-to-write", 0)
