"""The options of a cache, and the commands that follow from them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from .._io.commands import Argument, Command
from ..codecs import BYTES, Codec
from .checks import check_whole

if TYPE_CHECKING:
    import typing_extensions

    V = typing_extensions.TypeVar("V", default=bytes)
else:
    V = TypeVar("V")

#: Gives, for a cache key, the gate's key and the item to look for in it; None if it has no gate.
GateOf = Callable[[str], tuple[str, Argument] | None]

SERVER_LEASE_MS = 3_000
_JITTER_PERCENT = 10
_DEFAULT_CODEC: Codec[Any] = BYTES


class DefaultWait(int):
    """It is shorter than a lease, so unlike a wait that was chosen it may outlast a dead loader."""


@dataclass(frozen=True, kw_only=True)
class Options(Generic[V]):
    #: The longest fresh time. None is for ever.
    ttl_ms: int | None
    #: How long past that an old value is served while it reloads.
    stale_ms: int = 0
    #: Reload once this little fresh time is left.
    refresh_ms: int = 0
    #: The longest wait for another caller's load, or for a permit.
    wait_ms: int = DefaultWait(2_000)
    #: The lease, extended every third of it.
    lease_ms: int = SERVER_LEASE_MS
    #: When extending stops, so that a hung loader frees its keys.
    max_load_ms: int = 30_000
    #: The back-off after a failed load; 0 is none.
    retry_ms: int = 1_000
    gate: GateOf | None = None
    codec: Codec[V] = _DEFAULT_CODEC
    #: How long "no such row" is kept. None leaves it to the server.
    null_ttl_ms: int | None = None
    #: The most that is taken off a TTL at random. None is 10.
    jitter_percent: int | None = None
    #: An invalidation keeps the value as stale for this long, and is repeated after this long.
    soft_ms: int = 0
    lag_ms: int = 0
    #: With "load", a read runs its loader while Redis is down, a few at a time.
    on_outage: Literal["raise", "load"] = "raise"
    #: Write only plain strings, to share keys with code that uses GET and SET.
    passive: bool = False
    #: Also keep this many values in memory, each for at most so long.
    local_entries: int = 0
    local_max_age_ms: int = 60_000
    #: Whether the database may be to blame for a loader's error. By default it always is.
    is_failure: Callable[[Exception], bool] | None = None
    #: If False, the caller that wins a refresh reloads within its call.
    refresh_in_background: bool = True

    def check(self) -> None:
        optional = {name: getattr(self, name) for name in ("ttl_ms", "null_ttl_ms")}
        check_whole(1, **{name: value for name, value in optional.items() if value is not None})
        check_whole(1, lease_ms=self.lease_ms, max_load_ms=self.max_load_ms)
        check_whole(1, local_max_age_ms=self.local_max_age_ms)
        check_whole(0, stale_ms=self.stale_ms, refresh_ms=self.refresh_ms, retry_ms=self.retry_ms)
        check_whole(0, soft_ms=self.soft_ms, lag_ms=self.lag_ms, local_entries=self.local_entries)
        check_whole(0, jitter_percent=self.jitter_percent or 0)
        if (self.jitter_percent or 0) > 100:
            raise ValueError("jitter_percent must be from 0 to 100")
        for name in ("passive", "refresh_in_background"):
            # The text "false", as from the environment, would count as true.
            if not isinstance(getattr(self, name), int):
                raise ValueError(f"{name} must be True or False")
        if self.on_outage not in ("raise", "load"):
            raise ValueError('on_outage must be "raise" or "load"')
        if not (hasattr(self.codec, "encode") and hasattr(self.codec, "decode")):
            raise TypeError("codec must have an encode and a decode method, as cacheguard.JSON has")

    def of_read(self) -> tuple[Argument, ...]:
        lease = () if self.lease_ms == SERVER_LEASE_MS else (b"LEASE", self.lease_ms)
        return lease + ((b"REFRESH", self.refresh_ms) if self.refresh_ms else ())

    def of_invalidation(self, soft_ms: int | None, lag_ms: int | None) -> tuple[Argument, ...]:
        """A passive cache has none, since they would leave entries behind."""
        soft_ms = self.soft_ms if soft_ms is None else soft_ms
        lag_ms = self.lag_ms if lag_ms is None else lag_ms
        check_whole(0, soft_ms=soft_ms, lag_ms=lag_ms)
        if self.passive:
            return ()
        return ((b"SOFT", soft_ms) if soft_ms else ()) + ((b"LAG", lag_ms) if lag_ms else ())

    def write(
        self, key: str, data: bytes | None, ttl_ms: int | None, tags: Collection[str]
    ) -> Command:
        """`ttl_ms` is None for a value without end, or a null that lasts as the server says."""
        if data is None and self.passive:
            return b"CACHE.INVALIDATE", key
        command: list[Argument]
        command = [b"CACHE.SETNULL", key] if data is None else [b"CACHE.SETJ", key, data]
        if ttl_ms is not None:
            percent = _JITTER_PERCENT if self.jitter_percent is None else self.jitter_percent
            # The server adds its jitter, and a value mustn't outlast the TTL that it was given.
            spread_ms = min(ttl_ms * percent // 100, ttl_ms - 1)
            command += b"PX", ttl_ms - spread_ms, b"JITTER", spread_ms
            if data is not None and self.stale_ms and not self.passive:
                command += b"STALE", self.stale_ms
        elif data is not None:
            command.append(b"PERSIST")
        if tags and not self.passive:
            command += b"TAGS", len(tags), *tags
        return command
