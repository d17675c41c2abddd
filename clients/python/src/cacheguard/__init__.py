"""A client for the cacheguard Redis module. `cacheguard.asyncio` has the same API, to await."""

from ._core.controls import LoadControl, current_load
from ._core.outbox import Delivery
from ._core.stats import Stats
from .cache import Cache
from .codecs import BYTES, JSON, TEXT, Codec
from .connections import Connections
from .errors import CodecError, LockBusy, LockLost, ModuleMissing, SelfRead, Unavailable
from .gate import Gate
from .lock import Lock, hold_lock

__all__ = [
    "BYTES",
    "JSON",
    "TEXT",
    "Cache",
    "Codec",
    "CodecError",
    "Connections",
    "Delivery",
    "Gate",
    "LoadControl",
    "Lock",
    "LockBusy",
    "LockLost",
    "ModuleMissing",
    "SelfRead",
    "Stats",
    "Unavailable",
    "current_load",
    "hold_lock",
]
