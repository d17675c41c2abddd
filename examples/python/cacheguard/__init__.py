"""A cacheguard client over redis-py. Copy this folder into your service."""

from .cache import Cache, Unavailable
from .connections import Connections
from .lock import Lock, LockBusy, LockLost, hold_lock

__all__ = ["Cache", "Connections", "Lock", "LockBusy", "LockLost", "Unavailable", "hold_lock"]
