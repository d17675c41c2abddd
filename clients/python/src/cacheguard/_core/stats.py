"""What one cache has done in this process."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Stats:
    #: By the status that they ended in, or `local`. A read that waited counts once.
    reads: Counter[str] = field(default_factory=Counter)
    #: The calls of a loader that have ended, those that failed or were cancelled, and their time.
    loads: int = 0
    failed_loads: int = 0
    load_seconds: float = 0
