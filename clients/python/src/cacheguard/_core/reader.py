"""Asks for keys until there is something to serve, something to load, or a final refusal."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from redis import exceptions

from .._io.commands import Argument, Command, is_outage, refuses_writes
from .._io.runtime import Runtime
from .._io.topology import slot_of
from .._reply import NO_LEASE, NO_ROW, Reply
from .client import Client
from .load import RUNNING, Load, Retry
from .local import LocalLevel
from .options import DefaultWait, Options
from .waits import POLL_S, Grant, Verdict

Answer = Reply | Grant

# Longer than any fresh time, so that it wins a refresh lease if anyone can.
_ANY_FRESH_TIME_MS = 2**59
_MOST_POLLS = 8
_LONGEST_POLL_S = 0.2


class Reader:
    """It handles only bytes. Whoever is given a Grant must end its load."""

    def __init__(self, client: Client, options: Options[Any], local: LocalLevel | None) -> None:
        self._client = client
        self._options = options
        self._local = local
        self._arguments = options.of_read()

    def command(self, key: str, caller: str | None, group: str | None = None) -> Command:
        gate = self._options.gate and self._gate_of(key)
        command: tuple[Argument, ...]
        if gate and self._shares_slot(key, gate[0]):
            command = (b"CACHE.GETORMARKIF", key, *gate, *self._arguments)
        else:
            command = (b"CACHE.GETORMARK", key, *self._arguments)
        if caller is not None:
            command += b"CALLER", caller
        if group is not None:
            command += b"GROUP", group
        parent = RUNNING.get()
        if parent is not None and (token := parent.token_near(key)):
            command += b"PARENT", token
        return command

    def _gate_of(self, key: str) -> tuple[str, Argument] | None:
        return self._options.gate(key) if self._options.gate else None

    def _shares_slot(self, key: str, gate_key: str) -> bool:
        return not self._client.target.cluster or slot_of(key) == slot_of(gate_key)

    async def peek(self, io: Runtime, key: str) -> Reply:
        """Takes no lease."""
        if self._client.outbox.size:
            await self._client.outbox.send_for(io, key)
        if self._local is not None:
            for reply in (await self._local.fetch(io, self._client.router, [key])).values():
                return reply
        return Reply.parse(await self._client.router.send(io, (b"CACHE.GET", key)))

    async def ask(
        self, io: Runtime, keys: Sequence[str], caller: str | None, group: str | None = None
    ) -> dict[str, Answer | Exception]:
        """Doesn't wait. An error is returned, so that the other keys' leases aren't abandoned."""
        client, answers = self._client, await self._ask_locally(io, keys)
        keys = [key for key in keys if key not in answers]
        if self._options.passive:
            peeks = await client.router.send_all(io, [(b"CACHE.GET", key) for key in keys])
            return answers | dict(zip(keys, map(_passively, keys, peeks), strict=True))
        commands = [self.command(key, caller, group) for key in keys]
        replies = await client.router.send_all(io, commands, client.give_back_orphan)
        answers |= zip(keys, map(answer_of, keys, replies), strict=True)
        try:
            for key in keys:
                answers[key] = await self.complete(io, key, answers.pop(key))
        except BaseException:
            client.give_back(each.load for each in answers.values() if isinstance(each, Grant))
            raise
        return answers

    async def _ask_locally(self, io: Runtime, keys: Sequence[str]) -> dict[str, Answer | Exception]:
        client = self._client
        answers: dict[str, Answer | Exception] = {}
        for key in keys if client.outbox.size else ():
            try:
                if not answers:
                    await client.outbox.send_for(io, key)
                elif client.outbox.has_any_for(key):
                    raise client.outbox.failure()
            except exceptions.RedisError as error:
                answers[key] = error
        if self._local is not None:
            rest = [key for key in keys if key not in answers]
            answers |= await self._local.fetch(io, client.router, rest)
        return answers

    async def complete(
        self, io: Runtime, key: str, answer: Answer | Exception
    ) -> Answer | Exception:
        """Does what the server couldn't: serves while it takes no writes, and asks a far gate."""
        if refuses_writes(answer):
            try:
                reply = Reply.parse(await self._client.router.send(io, (b"CACHE.GET", key)))
            except exceptions.RedisError as error:
                return error
            return answer if reply.status == "miss" and self._options.on_outage == "load" else reply
        if self._options.gate and isinstance(answer, Grant) and answer.reply.status == "lease":
            is_ruled_out = True
            try:
                is_ruled_out = await self._is_ruled_out_afar(io, key)
            finally:
                if is_ruled_out:
                    self._client.give_back([answer.load])
            return NO_ROW if is_ruled_out else answer
        return answer

    async def _is_ruled_out_afar(self, io: Runtime, key: str) -> bool:
        """In a cluster a filter is mostly in another slot than the key."""
        gate = self._gate_of(key)
        if gate is None or self._shares_slot(key, gate[0]):
            return False
        # It must be ready on both sides of the question, or the answer could be a half-built one's.
        is_ready = (b"CACHE.BF.ISREADY", gate[0])
        questions = [is_ready, (b"CACHE.BF.EXISTS", *gate), is_ready]
        return await self._client.router.send_all(io, questions) == [1, 0, 1]

    async def ask_one(
        self, io: Runtime, key: str, caller: str | None, group: str | None = None
    ) -> Answer | Exception:
        return (await self.ask(io, [key], caller, group))[key]

    async def wait(
        self,
        io: Runtime,
        key: str,
        caller: str | None,
        deadline: float,
        group: str | None = None,
    ) -> Answer | Exception:
        """Follows a `wait` or a `shed`."""
        answer = await self._wait_until(io, key, caller, deadline, group)
        if not isinstance(self._options.wait_ms, DefaultWait):
            return answer
        # A lease is extended every third of it. One that is overdue has most likely lost its
        # loader, and whoever inherits it then needs time to load.
        overdue_ms, was_overdue = self._options.lease_ms * 2 / 3, False
        while isinstance(answer, Reply) and answer.status == "wait" and answer.ms < overdue_ms:
            pause_s, last_ms = 4 * POLL_S, answer.ms
            answer = await self._wait_until(io, key, caller, time.monotonic() + pause_s, group)
            if isinstance(answer, Reply) and answer.status == "wait" and answer.ms > last_ms:
                was_overdue = last_ms <= 2000 * pause_s
                break
        if not was_overdue:
            return answer
        deadline = time.monotonic() + self._options.wait_ms / 1000
        return await self._wait_until(io, key, caller, deadline, group)

    async def _wait_until(
        self, io: Runtime, key: str, caller: str | None, deadline: float, group: str | None
    ) -> Answer | Exception:
        # A nested read can pass a queue for permits, so it mustn't stand behind one that can't.
        parent, pause_s = RUNNING.get(), POLL_S
        line = key, self._arguments, parent and parent.token_near(key)
        while True:
            verdict: Verdict = Retry.ALONE
            if (seconds := deadline - time.monotonic()) > 0:
                turn = self._client.waits.join(line, self.command(key, caller, group), deadline)
                if turn is None:
                    await io.sleep(min(pause_s, seconds))
                    pause_s = min(2 * pause_s, _LONGEST_POLL_S)
                else:
                    verdict = await self._await_verdict(io, turn, deadline)
            if verdict is Retry.ALONE:
                answer = await self.ask_one(io, key, caller, group)
                is_final = not (isinstance(answer, Reply) and answer.is_worth_a_wait)
                if is_final or time.monotonic() >= deadline:
                    return answer
            elif isinstance(verdict, Reply | Grant | Exception):
                return await self.complete(io, key, verdict)

    async def _await_verdict(self, io: Runtime, turn: Future[Verdict], deadline: float) -> Verdict:
        try:
            await io.wait(turn, deadline - time.monotonic())
        except BaseException:
            if not turn.cancel() and isinstance(unused := turn.result(), Grant):
                self._client.give_back([unused.load])
            raise
        verdict = Retry.ALONE if turn.cancel() else turn.result()
        if not isinstance(verdict, Load):
            return verdict
        await io.wait(verdict.outcome, deadline - time.monotonic())
        return verdict.outcome.result() if verdict.outcome.done() else Retry.ALONE

    def loads_despite(self, answer: object) -> bool:
        return (
            self._options.on_outage == "load" and is_outage(answer) and not self._client.is_closed
        )

    async def discard(self, io: Runtime, key: str, data: bytes | None) -> None:
        """Removes a value that can't be decoded.

        Many callers find it at once, and if each invalidated the key they would void each other's
        loads. So the one that wins a refresh lease on those very bytes drops them.
        """
        client = self._client
        send, read = client.router.send, (b"CACHE.GETORMARK", key, b"REFRESH", _ANY_FRESH_TIME_MS)
        # The read that follows meets the same fault.
        with suppress(exceptions.RedisError):
            for _ in range(0 if self._options.passive else _MOST_POLLS):
                if Reply.parse(await send(io, (b"CACHE.GET", key))).value != data:
                    break
                reply = Reply.parse(await send(io, read, client.give_back_orphan))
                if reply.token is not None:
                    how = (b"PASS", 0) if reply.value == data else ()
                    await send(io, (b"CACHE.ABORT", key, reply.token, *how))
                    break
                if reply.ms < 0 and reply.value == data:
                    # A value without end is never due for a refresh.
                    await send(io, (b"CACHE.EXPIREJ", key, b"EX", 60))
                else:
                    await io.sleep(POLL_S)
            else:
                await send(io, (b"CACHE.INVALIDATE", key))
        client.forget(key)


def answer_of(key: str, elements: Any) -> Answer | Exception:
    if isinstance(elements, Exception):
        return elements
    reply = Reply.parse(elements)
    return Grant(reply, Load(key, reply)) if reply.is_grant else reply


def _passively(key: str, elements: Any) -> Answer | Exception:
    answer = answer_of(key, elements)
    # Nobody may be there to reload a stale value.
    if isinstance(answer, Reply) and not answer.is_fresh:
        return Grant(NO_LEASE, Load(key, NO_LEASE))
    return answer
