"""Sends the commands of Django's own client to a cluster or Sentinel's primary."""

from collections.abc import Sequence
from typing import Any

from ._server import Server


def send(server: Server, words: Sequence[Any]) -> Any:
    """A command with several keys is taken apart, since they may be in several slots."""
    one, (name, *rest) = server.connections.send, words
    match name:
        case "MGET":
            return [one("GET", key) for key in rest]
        case "DEL":
            return sum(one("DEL", key) for key in rest)
        case "MSET":
            for pair in zip(rest[::2], rest[1::2], strict=True):
                one("SET", *pair)
            return True
    return one(*words)
