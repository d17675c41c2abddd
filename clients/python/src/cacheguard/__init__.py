"""A client for the cacheguard Redis module. `cacheguard.asyncio` has the same API, to await."""

from ._core.controls import LoadControl, current_load
from ._core.outbox import Delivery
from ._core.stats import Stats
from .cache import Cache
from .codecs import BYTES, JSON, TEXT, Codec
from .connections import Connections
from .errors import (
    CacheguardError,
    CodecError,
    LockBusy,
    LockLost,
    ModuleMissing,
    RedisDown,
    SelfRead,
    Unavailable,
)
from .gate import Gate
from .lock import Lock, hold_lock
from .transactions import Transaction, transaction

__all__ = [
    "BYTES",
    "JSON",
    "TEXT",
    "Cache",
    "CacheguardError",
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
    "RedisDown",
    "SelfRead",
    "Stats",
    "Transaction",
    "Unavailable",
    "current_load",
    "hold_lock",
    "transaction",
]
