"""Reads the scenario files. ../README.md has their syntax."""

import shlex
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "scenarios"


@dataclass(frozen=True)
class Step:
    #: For a message.
    place: str
    who: str
    words: list[str]
    #: None if the scenario goes on without waiting.
    expected: list[str] | None


@dataclass(frozen=True)
class Scenario:
    name: str
    steps: list[Step]

    @property
    def needs_one_server(self):
        return any(step.who == "proxy" for step in self.steps)

    @property
    def has_several_processes(self):
        return any(step.who == "b" for step in self.steps)


def read_all():
    scenarios = []
    for path in sorted(FOLDER.glob("*.txt")):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if line.startswith("="):
                scenarios.append(Scenario(line.strip("= "), []))
            elif words := shlex.split(line, comments=True):
                scenarios[-1].steps.append(_step(f"{path.name}:{number}: {line}", words))
    return scenarios


def _step(place, words):
    who = words.pop(0).removesuffix(":")
    if "->" not in words:
        return Step(place, who, words, None)
    arrow = words.index("->")
    return Step(place, who, words[:arrow], words[arrow + 1 :])
