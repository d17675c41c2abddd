"""Asks for keys until there is something to serve, something to load, or a final refusal."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from redis import exceptions

from .._io.commands import Argument, Command, is_outage, refuses_writes
from .._io.runtime import Runtime
from .._io.topology import slot_of
from .._reply import NO_ROW, Reply
from .client import Client
from .load import Grant, Load, Retry, without_lease
from .local import LocalLevel
from .options import Options
from .patience import PATIENT, Patience
from .query import RUNNING
from .scope import current_scope
from .unit import current_unit
from .waits import POLL_S, Verdict

Answer = Reply | Grant
Answers = dict[str, Answer | Exception]

_LONGEST_POLL_S = 0.2
#: For a caller whose turn to load didn't come in time, while Redis is down.
_BUSY = Reply("shed", None, None, 1000)


class Ask(NamedTuple):
    """What one call adds to its cache's options."""

    caller: str | None
    group: str | None = None
    #: For each key, a value that can't be decoded, and is to be loaded again.
    discards: Mapping[str, bytes] = {}


class Reader:
    """It handles only bytes. Whoever is given a Grant must end its load."""

    def __init__(self, client: Client, options: Options[Any], local: LocalLevel | None) -> None:
        self._client = client
        self._options = options
        self._local = local

    def patience(self, key: str) -> Patience:
        unit, scope = current_unit(), current_scope()
        of_scope = scope.patience((self._client.place, key)) if scope else PATIENT
        of_unit = unit.patience(self._client, key) if unit else PATIENT
        return min(of_unit, of_scope).under(self._options)

    def command(self, key: str, ask: Ask, *more: Argument) -> Command:
        gate = self._options.gate and self._gate_of(key)
        command: tuple[Argument, ...]
        if gate and self._shares_slot(key, gate[0]):
            command = (b"CACHE.GETORMARKIF", key, *gate)
        else:
            command = (b"CACHE.GETORMARK", key)
        command += (
            *self._options.of_read(key not in self._client.brief),
            b"ID",
            self._client.new_id(),
            *more,
        )
        if ask.caller is not None:
            command += b"CALLER", ask.caller
        if ask.group is not None:
            command += b"GROUP", ask.group
        if key in ask.discards:
            command += b"DISCARD", ask.discards[key]
        if RUNNING.get() is not None:
            command += () if b"DETAILS" in more else (b"DETAILS",)
        elif b"HEDGE" not in more and self._options.wait_ms is None:
            # Under wait_ms its `wait` could be final, and a nested load must never queue.
            command += (b"PATIENT",)
        if token := _parent_token(key):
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

    async def ask(self, io: Runtime, keys: Sequence[str], ask: Ask, *more: Argument) -> Answers:
        """Doesn't wait. An error is returned, so that the other keys' leases aren't abandoned."""
        client, answers = self._client, await self._ask_locally(io, keys, ask)
        keys = [key for key in keys if key not in answers]
        commands = [self.command(key, ask, *more) for key in keys]
        replies = await client.router.send_all(io, commands, client.give_back_orphan)
        answers |= zip(keys, map(answer_of, keys, replies), strict=True)
        try:
            for key in keys:
                answers[key] = await self.complete(io, key, answers.pop(key))
        except BaseException:
            self.give_back(answers)
            raise
        return answers

    def give_back(self, answers: Answers) -> None:
        self._client.give_back(each.load for each in answers.values() if isinstance(each, Grant))

    async def _ask_locally(self, io: Runtime, keys: Sequence[str], ask: Ask) -> Answers:
        client, unit = self._client, current_unit()
        answers: Answers = {}
        if unit is not None:
            for key in keys:
                if key not in ask.discards and (row := unit.own_row(client, key)):
                    answers[key] = row
                elif unit.hides(client, key):
                    answers[key] = without_lease(key)
        has_failed = False
        for key in [key for key in keys if key not in answers] if client.outbox.size else ():
            try:
                if not has_failed:
                    await client.outbox.send_for(io, key)
                elif client.outbox.has_any_for(key):
                    raise client.outbox.failure()
            except exceptions.RedisError as error:
                answers[key], has_failed = error, True
        # A read within a load needs the value's tags, which only the server knows.
        if self._local is not None and RUNNING.get() is None:
            for key in ask.discards:
                self._local.forget(key)
            rest = [key for key in keys if key not in answers and key not in ask.discards]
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
            return answer if reply.status == "miss" else reply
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
        return await self._client.router.send_all(io, [(b"CACHE.GATE", *gate)]) == [b"absent"]

    async def wait(
        self, io: Runtime, key: str, ask: Ask, refusal: Reply, patience: Patience, deadline: float
    ) -> Answer | Exception:
        """Follows a `wait` or a `shed`."""
        terms = (b"DETAILS", b"HEDGE", patience.hedge_ms) if patience.hedges else (b"DETAILS",)
        # A nested read can pass a queue for permits, so it mustn't stand behind one that can't.
        line = key, self._options.of_read(key not in self._client.brief), terms, _parent_token(key)
        answer: Answer | Exception = refusal
        pause_s = POLL_S
        while is_worth_a_wait(answer) and (seconds := deadline - time.monotonic()) > 0:
            verdict: Verdict = Retry.ALONE
            turn = self._client.waits.join(line, self.command(key, ask, *terms), deadline)
            if turn is None:
                await io.sleep(min(pause_s, seconds))
                pause_s = min(2 * pause_s, _LONGEST_POLL_S)
            else:
                verdict = await self._await_verdict(io, turn, patience, deadline)
            if verdict is Retry.ALONE:
                answer = (await self.ask(io, [key], ask))[key]
            elif isinstance(verdict, Reply | Grant | Exception):
                answer = await self.complete(io, key, verdict)
                if patience.hedges:
                    return answer
                break
        return (await self.insist(io, {key: answer}, ask, patience))[key]

    async def _await_verdict(
        self, io: Runtime, turn: Future[Verdict], patience: Patience, deadline: float
    ) -> Verdict:
        try:
            await io.wait(turn, deadline - time.monotonic())
        except BaseException:
            if not turn.cancel() and isinstance(unused := turn.result(), Grant):
                self._client.give_back([unused.load])
            raise
        verdict = Retry.ALONE if turn.cancel() else turn.result()
        if not isinstance(verdict, Load):
            return verdict
        # That loader may be stuck like any other, and only the server can let a second one in.
        seconds = deadline - time.monotonic()
        is_cut_short = patience.hedges and patience.hedge_ms / 1000 < seconds
        await io.wait(verdict.outcome, patience.hedge_ms / 1000 if is_cut_short else seconds)
        if verdict.outcome.done():
            return verdict.outcome.result()
        return Retry.TOGETHER if is_cut_short else Retry.ALONE

    async def insist(self, io: Runtime, answers: Answers, ask: Ask, patience: Patience) -> Answers:
        """Turns each refusal that the user hasn't chosen into a load, without waiting."""
        keys = [key for key, answer in answers.items() if patience.overrules(answer)]
        if not keys:
            return answers
        try:
            return answers | await self.ask(io, keys, ask, b"HEDGE", patience.hedge_ms)
        except BaseException:
            self.give_back(answers)
            raise

    def loads_despite(self, answer: object) -> bool:
        return (
            self._options.on_outage == "load" and is_outage(answer) and not self._client.is_closed
        )

    async def despite_outage(self, io: Runtime, answers: Answers, patience: Patience) -> Answers:
        """Makes one query of the keys that Redis is down for, if this cache loads then."""
        down = [key for key, answer in answers.items() if self.loads_despite(answer)]
        if not down:
            return answers
        parent, turn = RUNNING.get(), None
        # Otherwise outer loads could hold every place while each waits for one more.
        if parent is None or not parent.is_awaited or parent.has_ended:
            deadline = time.monotonic() + patience.total_ms / 1000
            try:
                turn = await self._client.outage_loads.take(io, down, deadline)
            except BaseException:
                self.give_back(answers)
                raise
            if turn is None and "wait" in patience.accepts:
                turn = dict.fromkeys(down, _BUSY)
        return {**answers, **(turn or {key: without_lease(key) for key in down})}


def _parent_token(key: str) -> bytes | None:
    parent, unit = RUNNING.get(), current_unit()
    return (parent and parent.token_near(key)) or (unit.token_near(key) if unit else None)


def is_worth_a_wait(answer: object) -> bool:
    return isinstance(answer, Reply) and answer.is_worth_a_wait


def answer_of(key: str, elements: Any) -> Answer | Exception:
    if isinstance(elements, Exception):
        return elements
    reply = Reply.parse(elements)
    return Grant(reply, Load(key, reply)) if reply.is_grant else reply
