"""Plays one scenario: gives its orders to the drivers and the servers, and checks what follows."""

import itertools
import operator
import re
from dataclasses import replace

from local_server import wait_until

_COMPARISONS = {"<=": operator.le, ">=": operator.ge}
_numbers = itertools.count()


def _matches(seen, expected):
    if bound := re.fullmatch(r"([<>]=)(\d+)", expected):
        return seen.isdigit() and _COMPARISONS[bound[1]](int(seen), int(bound[2]))
    return expected in (seen, "*")


def _agrees(seen, expected):
    return len(seen) == len(expected) and all(map(_matches, seen, expected))


def _words(reply):
    if isinstance(reply, list):
        return [word for each in reply for word in _words(each)]
    return ["null" if reply is None else reply.decode() if type(reply) is bytes else str(reply)]


class Play:
    def __init__(self, deployment, driver_of, proxy):
        """`driver_of` gives the driver for a process's letter. `proxy` may be None."""
        self._deployment = deployment
        self._driver_of = driver_of
        self._proxy = proxy
        self._address = deployment.address | ({"url": proxy.url} if proxy else {})
        # Drivers outlive scenarios, so the names of callers and processes mustn't recur.
        self._prefix = f"{next(_numbers)}."
        self._options = {}
        self._callers = set()
        self._last_fence = 0

    def run(self, scenario):
        for step in scenario.steps:
            try:
                self._take(step)
            except Exception as error:
                error.add_note(step.place)
                raise
        # A caller answers this only if it has nothing else to say, and is in no loader.
        for caller in self._callers:
            assert self._order(caller, ["depth"], True) == ["gives", "0"], caller
        for letter in {caller[0] for caller in self._callers}:
            assert self._order(letter, ["close"], True) == ["gives", "done"]

    def _take(self, step):
        seen = None
        match step.who, step.words:
            case "redis", command:
                seen = _words(self._deployment.send(*command))
            case "everywhere", command:
                self._deployment.send_to_all(*command)
            case "proxy", ["lose", command]:
                self._proxy.lose_reply_to(command.encode())
            case "standby", command:
                self._deployment.standby.send(*command)
            case "proxy", ["fail-over"]:
                self._deployment = replace(self._deployment, primaries=[self._deployment.standby])
                self._proxy.switch_to(self._deployment.standby.port)
            case "proxy", [event]:
                {"down": self._proxy.go_down, "up": self._proxy.come_back}[event]()
            case "check", figure:
                seen = self._figure(*figure)
            case "until", figure:
                wait_until(lambda: _agrees(self._figure(*figure), step.expected))
                return
            case letter, ["options", *options]:
                self._options[letter] = dict(option.split("=") for option in options)
            case caller, words:
                seen = self._order(caller, words, step.expected is not None)
        assert step.expected is None or _agrees(seen, step.expected), seen

    def _figure(self, subject, name):
        deployment = self._deployment
        if subject == "stats":
            return [str(sum(it[name.encode()] for it in deployment.send_to_all("CACHE.STATS")))]
        if subject == "sent":
            logs = [node.client.slowlog_get(10_000) for node in deployment.primaries]
            commands = [entry["command"].decode() for log in logs for entry in log]
            return [str(sum(bool(re.search(name, command)) for command in commands))]
        return _words(deployment.send("CACHE.INSPECT", subject)[name.encode()])

    def _order(self, caller, words, is_awaited):
        letter, name = caller[0], self._prefix + caller
        driver = self._driver_of(letter)
        self._callers.add(caller)
        if words:
            options = {"ttl_ms": "600000"} | self._options.get(letter, {})
            process = {"process": self._prefix + letter, "options": options, **self._address}
            driver.tell({"caller": name, "words": words, **process})
        seen = driver.hear(name) if is_awaited else None
        if seen and seen[0] == "locks":
            assert int(seen[1]) > self._last_fence
            self._last_fence = int(seen.pop())
        return seen
