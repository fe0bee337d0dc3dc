"""What a case of `scale` measures, and how much of it is allowed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from broker import Broker


@dataclass
class Figure:
    name: str
    value: float
    limit: float

    def holds(self) -> bool:
        return self.value <= self.limit


@dataclass
class Case:
    # It gets a new broker, and how many there are to be of what the case counts.
    run: Callable[[Broker, int], Iterator[Figure]]
    size: int
    counts: str
