"""Keeps a Bloom filter of the ids that exist built, by one process at a time."""

import os
import threading
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from itertools import islice

from redis import exceptions

from .._io.background import log, start_thread
from .._io.commands import Argument, Command, is_outage
from .._io.runtime import BLOCKING, Runtime, drive
from .checks import check_whole
from .client import Client
from .outbox import Delivery, KeyLetter

_ERROR_RATE = "0.01"
_CHECK_S = 1
# A build reads every id, so one that keeps failing is tried less and less often.
_LONGEST_PAUSE_S = 300
_CLAIM_MS = 10_000
_IDS_A_COMMAND = 1000


class GateCore:
    """`list_ids` is called on a thread of the gate's own."""

    def __init__(
        self,
        client: Client,
        name: str,
        list_ids: Callable[[], Iterable[Argument]],
        expected_ids: int,
        id_of: Callable[[str], Argument | None],
    ) -> None:
        check_whole(1, expected_ids=expected_ids)
        self.name = name
        self._client = client
        self._list_ids = list_ids
        self._size = b"CAPACITY", expected_ids, b"ERROR", _ERROR_RATE
        self._id_of = id_of
        self._start()

    def _start(self) -> None:
        self._pid = os.getpid()
        self._closed = threading.Event()
        start_thread(self._keep_built)

    def close(self) -> None:
        self._closed.set()

    def gate_of(self, key: str) -> tuple[str, Argument] | None:
        if self._pid != os.getpid() and not self._closed.is_set():
            self._start()  # A fork leaves the thread behind.
        outbox, item = self._client.outbox, self._id_of(key)
        # While an add is queued, the filter lacks an id.
        if item is None or (outbox.size and outbox.has_letter_to(self.name)):
            return None
        return self.name, item

    async def is_ready(self, io: Runtime) -> bool:
        return bool(await self._client.router.send(io, (b"CACHE.BF.ISREADY", self.name)))

    async def add(self, io: Runtime, ids: Collection[object]) -> None:
        """Raises unless Redis has them. A row whose id is only queued mustn't be committed."""
        if await self.add_or_queue(io, ids) is Delivery.QUEUED:
            raise self._client.outbox.failure(f"The add to the gate {self.name}")

    async def add_or_queue(self, io: Runtime, ids: Collection[object]) -> Delivery:
        if not ids:
            return Delivery.SENT
        return await self._client.outbox.post(io, KeyLetter(self.name, self._insert(ids)))

    def _insert(self, ids: Iterable[object]) -> Command:
        return b"CACHE.BF.INSERT", self.name, *self._size, b"ITEMS", *map(_item, ids)

    def _keep_built(self) -> None:
        pause_s = 0
        while not self._closed.wait(pause_s) and not self._client.is_closed:
            try:
                drive(self._build_if_first())
                pause_s = _CHECK_S
            except Exception as error:
                pause_s = max(pause_s, _CHECK_S)
                if not is_outage(error):
                    log.exception("Could not build the gate %r, so it passes every id", self.name)
                    pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    async def _build_if_first(self) -> None:
        send = self._client.router.send
        token = await send(
            BLOCKING, (b"CACHE.BF.BUILD", self.name, *self._size, b"CLAIM", _CLAIM_MS)
        )
        if token is None:
            return
        is_over = threading.Event()
        start_thread(lambda: self._keep_claim(token, is_over))
        try:
            ids = iter(self._list_ids())
            while some := list(islice(ids, _IDS_A_COMMAND)):
                await send(BLOCKING, self._insert(some))
            # If it is refused, an add may have been lost, and the next check builds again.
            await send(BLOCKING, (b"CACHE.BF.READY", self.name, b"TOKEN", token))
        finally:
            is_over.set()

    def _keep_claim(self, token: bytes, is_over: threading.Event) -> None:
        claim_ms = _CLAIM_MS
        while claim_ms:
            claim_ms = 0 if is_over.wait(_CLAIM_MS / 3000) else _CLAIM_MS
            command = b"CACHE.BF.BUILD", self.name, b"CLAIM", claim_ms, b"TOKEN", token
            with suppress(exceptions.RedisError):  # At worst, another process builds too.
                drive(self._client.router.send(BLOCKING, command))


def _item(id_: object) -> Argument:
    """An id that is a row, such as (42,), would match no key, and so hide every real one."""
    if isinstance(id_, tuple | list | dict) or id_ is None:
        raise TypeError(f"an id must be a string, a number or the like, not a {type(id_).__name__}")
    return id_ if isinstance(id_, bytes) else str(id_)


def last_part(key: str) -> str:
    return key.rpartition(":")[2]
