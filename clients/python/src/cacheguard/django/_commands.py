"""Reads the commands that redis-py makes for a back end."""

from collections.abc import Sequence
from typing import Any

from ..codecs import BYTES

Words = Sequence[Any]
Stores = dict[str, tuple[bytes, int | None]]

_OF_MANY = {"MGET", "EXISTS", "DEL", "UNLINK"}
_OF_ONE = {"SET", "SETNX", "SETEX", "PSETEX", "GETSET", "GETDEL", "GETEX", "APPEND", "INCRBY"}
_OF_ONE |= {"DECRBY", "EXPIRE", "PEXPIRE", "EXPIREAT", "PEXPIREAT", "PERSIST", "TTL", "PTTL"}
_UNIT_MS = {"EX": 1000, "PX": 1}


def keys_in(words: Words) -> list[str]:
    """Empty for a command that has no bearing on cached values, or whose keys aren't text."""
    name = words[0]
    if name in _OF_MANY:
        keys = words[1:]
    elif name in _OF_ONE:
        keys = words[1:2]
    elif name == "MSET":
        keys = words[1::2]
    else:
        keys = words[3 : 3 + int(words[2])] if name in ("EVAL", "EVALSHA") else ()
    return list(keys) if all(isinstance(key, str) for key in keys) else []


def stores_in(commands: Sequence[Words], with_nx: bool) -> Stores:
    """Each key's bytes and milliseconds. Empty unless the commands do nothing but store values."""
    stores: dict[Any, tuple[Any, int | None]] = {}
    for words in commands:
        match [
            *words[:3],
            *(it for it in words[3:] if not (with_nx and words[0] == "SET" and it == "NX")),
        ]:
            case ["SET", key, value]:
                stores[key] = value, None
            case ["SET", key, value, "EX" | "PX" as unit, int(time)] if time > 0:
                stores[key] = value, time * _UNIT_MS[unit]
            case ["MSET", *pairs]:
                stores |= {key: (it, None) for key, it in zip(pairs[::2], pairs[1::2], strict=True)}
            case ["EXPIRE", key, int(seconds)] if key in stores and seconds > 0:
                stores[key] = stores[key][0], seconds * 1000
            case _:
                return {}
    try:
        is_text = all(isinstance(key, str) for key in stores)
        return {key: (BYTES.encode(it), ms) for key, (it, ms) in stores.items() if is_text}
    except (TypeError, ValueError):
        # redis-py says what is wrong with it.
        return {}
