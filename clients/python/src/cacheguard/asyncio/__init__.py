"""The API of `cacheguard`, for an event loop."""

from .._core.controls import LoadControl, current_load
from .._core.outbox import Delivery
from .._core.stats import Stats
from ..codecs import BYTES, JSON, TEXT, Codec
from ..errors import (
    CacheguardError,
    CodecError,
    LockBusy,
    LockLost,
    ModuleMissing,
    RedisDown,
    SelfRead,
    Unavailable,
)
from ..transactions import Transaction, transaction
from .cache import Cache
from .connections import Connections
from .gate import Gate
from .lock import Lock, hold_lock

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
