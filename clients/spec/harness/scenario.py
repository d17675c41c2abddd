"""Reads the scenario files. ../README.md has their syntax."""

import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "scenarios"


@dataclass(frozen=True)
class Step:
    #: For a message.
    place: str
    #: `until` or `meanwhile`, if one stands before the rest.
    manner: str | None
    who: str
    words: list[str]
    #: None if the scenario goes on without waiting.
    expected: list[str] | None

    @property
    def callers(self):
        """`a2-9` stands for eight."""
        if not (match := re.fullmatch(r"([abc])(\d*)(?:-(\d+))?", self.who)):
            return []
        letter, first, last = match.groups()
        return [f"{letter}{at}" for at in range(int(first), int(last) + 1)] if last else [self.who]

    @property
    def is_for_each_library(self):
        return bool(self.callers) or any("$" in word for word in (self.who, *self.words))

    def of(self, library):
        def named(words):
            return words and [word.replace("$", library) for word in words]

        (who,) = named([self.who])
        return replace(self, who=who, words=named(self.words), expected=named(self.expected))


@dataclass
class Scenario:
    name: str
    #: The servers that it has for itself, if it needs any.
    stage: str | None = None
    steps: list[Step] = field(default_factory=list)

    @property
    def needs_one_server(self):
        return any(step.who in ("proxy", "servers") for step in self.steps)

    @property
    def has_several_processes(self):
        return any(step.who == "b" for step in self.steps)


def read_all():
    scenarios = []
    for path in sorted(FOLDER.glob("*.txt")):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if line.startswith("="):
                scenarios.append(Scenario(line.strip("= ")))
            elif line.startswith("on "):
                scenarios[-1].stage = line.split()[1]
            elif words := shlex.split(line, comments=True):
                scenarios[-1].steps.append(_step(f"{path.name}:{number}: {line}", words))
    return scenarios


def _step(place, words):
    manner = words.pop(0) if words[0] in ("until", "meanwhile") else None
    if words[0] == "check":
        words.pop(0)
    who = words.pop(0).removesuffix(":")
    if "->" not in words:
        return Step(place, manner, who, words, None)
    arrow = words.index("->")
    return Step(place, manner, who, words[:arrow], words[arrow + 1 :])
