"""Plays one scenario: gives its orders to the drivers and the servers, and checks what follows."""

import itertools
import operator
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from local_server import wait_until

_COMPARISONS = {"<=": operator.le, ">=": operator.ge}
_PAUSE_S = 0.01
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


class Cast:
    """The processes a, b and c. `driver_of` gives the driver for a letter."""

    def __init__(self, name, driver_of):
        self.name = name
        self._driver_of = driver_of
        # Drivers outlive scenarios, so the names of callers and processes mustn't recur.
        self._prefix = f"{next(_numbers)}."
        self._options = {}
        self._callers = set()

    def set_options(self, letter, options):
        self._options[letter] = dict(option.split("=") for option in options)

    def tell(self, caller, words, address):
        letter = caller[0]
        self._callers.add(caller)
        options = {"ttl_ms": "600000"} | self._options.get(letter, {})
        process = {"process": self._prefix + letter, "options": options, **address}
        self._driver_of(letter).tell({"caller": self._prefix + caller, "words": words, **process})

    def hear(self, caller):
        return self._driver_of(caller[0]).hear(self._prefix + caller)

    def dismiss(self, address):
        # A caller answers this only if it has nothing else to say, and is in no loader.
        for caller in list(self._callers):
            self.tell(caller, ["depth"], address)
            assert self.hear(caller) == ["gives", "0"], caller
        letters = {caller[0] for caller in self._callers}
        for letter in letters:
            self.tell(letter, ["close"], address)
        assert [self.hear(letter) for letter in letters] == [["gives", "done"]] * len(letters)


class Play:
    def __init__(self, deployment, casts, proxy=None):
        """With several casts, each step is taken by all of them before the next."""
        self._deployment = deployment
        self._casts = casts
        self._proxy = proxy
        self._last_fence = 0
        self._is_over = threading.Event()

    @property
    def _address(self):
        return self._deployment.address | ({"url": self._proxy.url} if self._proxy else {})

    def run(self, scenario):
        with ThreadPoolExecutor(100) as threads:
            repeated = []
            try:
                for step in scenario.steps:
                    casts = self._casts if step.is_for_each_library else self._casts[:1]
                    taken = [threads.submit(self._take, cast, step) for cast in casts]
                    for each in taken:
                        repeated.append(each) if step.manner == "meanwhile" else each.result()
            finally:
                self._is_over.set()
            for each in repeated:
                each.result()
            list(threads.map(lambda cast: cast.dismiss(self._address), self._casts))

    def _take(self, cast, step):
        step = step.of(cast.name) if len(self._casts) > 1 else step
        seen = None

        def holds():
            nonlocal seen
            seen = self._act(cast, step)
            return step.expected is None or all(_agrees(each, step.expected) for each in seen)

        try:
            assert wait_until(holds) is None if step.manner == "until" else holds()
            while step.manner == "meanwhile" and not self._is_over.wait(_PAUSE_S):
                assert holds()
        except Exception as error:
            error.add_note(f"{step.place}\n{cast.name} saw {seen}")
            raise

    def _act(self, cast, step):
        """Gives what was seen, for each of the step's callers."""
        deployment = self._deployment
        match step.who, step.words:
            case letter, ["options", *options]:
                cast.set_options(letter, options)
            case _ if step.callers:
                return self._order(cast, step)
            case "redis", command:
                return [_words(deployment.send(*command))]
            case "everywhere", command:
                deployment.send_to_all(*command)
            case "standby", command:
                deployment.standby.send(*command)
            case "servers", [event, *arguments]:
                getattr(deployment, event.replace("-", "_"))(*arguments)
            case "url", [end]:
                deployment.address["url"] += end
            case "proxy", [event, *arguments]:
                self._disturb(event, *arguments)
            case subject, name:
                return [self._figure(subject, *name)]
        return []

    def _disturb(self, event, command="", *ending):
        proxy, deployment = self._proxy, self._deployment
        if event == "lose":
            proxy.lose_reply_to(command.encode())
        elif event == "delay":
            proxy.delay_reply_to(
                command.encode(), lambda: wait_until(lambda: deployment.send(*ending))
            )
        elif event == "fail-over":
            self._deployment = replace(deployment, primaries=[deployment.standby])
            proxy.switch_to(deployment.standby.port)
        else:
            {"down": proxy.go_down, "silent": proxy.go_silent, "up": proxy.come_back}[event]()

    def _figure(self, subject, name=""):
        deployment = self._deployment
        if subject == "stats":
            return [str(sum(it[name.encode()] for it in deployment.send_to_all("CACHE.STATS")))]
        if subject == "keys":
            return sorted(_words(deployment.send_to_all("KEYS", name or "*")))
        if subject == "databases":
            return sorted({db for it in deployment.primaries for db in it.client.info("keyspace")})
        if subject == "sent":
            logs = [node.client.slowlog_get(10_000) for node in deployment.primaries]
            commands = [entry["command"].decode() for log in logs for entry in log]
            return [str(sum(bool(re.search(name, command)) for command in commands))]
        return _words(deployment.send("CACHE.INSPECT", subject)[name.encode()])

    def _order(self, cast, step):
        for caller in step.callers if step.words else ():
            cast.tell(caller, step.words, self._address)
        answers = [] if step.expected is None else [cast.hear(each) for each in step.callers]
        for seen in answers:
            if seen[0] == "locks":
                assert int(seen[1]) > self._last_fence
                self._last_fence = int(seen.pop())
        return answers
