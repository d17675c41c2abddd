"""The options of a cache, and the commands that follow from them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from .._io.commands import Argument, Command
from ..codecs import BYTES, Codec
from ..errors import CodecError
from .checks import check_whole

if TYPE_CHECKING:
    import typing_extensions

    V = typing_extensions.TypeVar("V", default=bytes)
else:
    V = TypeVar("V")

#: Gives, for a cache key, the gate's key and the item to look for in it; None if it has no gate.
GateOf = Callable[[str], tuple[str, Argument] | None]

_JITTER_PERCENT = 10
_DEFAULT_CODEC: Codec[Any] = BYTES


@dataclass(frozen=True, kw_only=True)
class Options(Generic[V]):
    #: The longest fresh time. None is for ever.
    ttl_ms: int | None
    #: How long past that an old value is served while it reloads.
    stale_ms: int = 0
    #: Reload once this little fresh time is left.
    refresh_ms: int = 0
    #: Raise Unavailable after waiting this long for another's load. With None the caller loads.
    wait_ms: int | None = None
    #: The lease, extended every third of it. None leaves it to the server.
    lease_ms: int | None = None
    #: When extending stops, so that a hung loader frees its keys.
    max_load_ms: int = 30_000
    #: Raise Unavailable for this long after a failed load. With None, a few retry at a time.
    retry_ms: int | None = None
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
    #: Also keep this many values in memory, each for at most so long.
    local_entries: int = 0
    local_max_age_ms: int = 60_000
    #: Whether the database may be to blame for a loader's error. By default it always is.
    is_failure: Callable[[Exception], bool] | None = None
    #: If False, the caller that wins a refresh reloads within its call.
    refresh_in_background: bool = True

    def check(self) -> None:
        check_whole(0, **self._given("wait_ms", "retry_ms"))
        check_whole(1, **self._given("ttl_ms", "null_ttl_ms", "lease_ms"))
        check_whole(1, max_load_ms=self.max_load_ms, local_max_age_ms=self.local_max_age_ms)
        check_whole(0, stale_ms=self.stale_ms, refresh_ms=self.refresh_ms)
        check_whole(0, soft_ms=self.soft_ms, lag_ms=self.lag_ms, local_entries=self.local_entries)
        check_whole(0, jitter_percent=self.jitter_percent or 0)
        if (self.jitter_percent or 0) > 100:
            raise ValueError("jitter_percent must be from 0 to 100")
        if self.ttl_ms is not None and self.refresh_ms >= self.ttl_ms:
            raise ValueError("refresh_ms must be shorter than ttl_ms, or every read would reload")
        # The text "false", as from the environment, would count as true.
        if not isinstance(self.refresh_in_background, int):
            raise ValueError("refresh_in_background must be True or False")
        if self.on_outage not in ("raise", "load"):
            raise ValueError('on_outage must be "raise" or "load"')
        if not (hasattr(self.codec, "encode") and hasattr(self.codec, "decode")):
            raise TypeError("codec must have an encode and a decode method, as cacheguard.JSON has")

    def _given(self, *names: str) -> dict[str, object]:
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def of_read(self, may_refresh: bool) -> tuple[Argument, ...]:
        lease = () if self.lease_ms is None else (b"LEASE", self.lease_ms)
        return lease + ((b"REFRESH", self.refresh_ms) if self.refresh_ms and may_refresh else ())

    def of_invalidation(self, soft_ms: int | None, lag_ms: int | None) -> tuple[Argument, ...]:
        soft_ms = self.soft_ms if soft_ms is None else soft_ms
        lag_ms = self.lag_ms if lag_ms is None else lag_ms
        check_whole(0, soft_ms=soft_ms, lag_ms=lag_ms)
        return ((b"SOFT", soft_ms) if soft_ms else ()) + ((b"LAG", lag_ms) if lag_ms else ())

    def round_trip(self, key: str, row: V | None) -> tuple[bytes | None, V | None]:
        """The row's bytes, and what a hit will make of them."""
        if row is None:
            return None, None
        try:
            data = self.codec.encode(row)
            if not isinstance(data, bytes):
                raise TypeError(f"the codec gave a {type(data).__name__} in place of bytes")
            return data, self.codec.decode(data)
        except Exception as error:
            raise CodecError(f"The value of {key} can't be encoded: {error}") from error

    def write(
        self, key: str, data: bytes | None, ttl_ms: int | None, tags: Collection[str]
    ) -> Command:
        """`ttl_ms` is None for a value without end, or a null that lasts as the server says."""
        command: list[Argument]
        command = [b"CACHE.SETNULL", key] if data is None else [b"CACHE.SETJ", key, data]
        if ttl_ms is not None:
            percent = _JITTER_PERCENT if self.jitter_percent is None else self.jitter_percent
            # The server adds its jitter, and a value mustn't outlast the TTL that it was given.
            spread_ms = min(ttl_ms * percent // 100, ttl_ms - 1)
            command += b"PX", ttl_ms - spread_ms, b"JITTER", spread_ms
            if data is not None and self.stale_ms:
                command += b"STALE", self.stale_ms
        elif data is not None:
            command.append(b"PERSIST")
        if tags:
            command += b"TAGS", len(tags), *(tag.encode(errors="surrogateescape") for tag in tags)
        return command
