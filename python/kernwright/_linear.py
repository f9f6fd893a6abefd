"""What is known of an integer scalar while tracing. It is how x[i : i + 8] comes to have a capacity of 8."""

from dataclasses import dataclass, field

from kernwright._guards import Origin


@dataclass(frozen=True, eq=False)
class Unknown:
    # The parameters that it follows from alone, if there are any.
    origins: frozenset[Origin] | None
    # It is no greater than any of these.
    limits: tuple["Linear", ...] = ()


@dataclass(frozen=True)
class Linear:
    constant: int = 0
    factors: dict[Unknown, int] = field(default_factory=dict)

    def __add__(self, other: "Linear") -> "Linear":
        sums = {key: self.factors.get(key, 0) + other.factors.get(key, 0) for key in self.factors | other.factors}
        return Linear(self.constant + other.constant, {key: factor for key, factor in sums.items() if factor})

    def __mul__(self, number: int) -> "Linear":
        return Linear(self.constant * number, {key: factor * number for key, factor in self.factors.items() if number})

    def key(self) -> object:
        return self.constant, frozenset(self.factors.items())

    def candidates(self) -> list["Linear"]:
        """Itself, and what it is no greater than."""
        return [self] + [
            self + (limit + Linear(0, {key: -1})) * factor
            for key, factor in self.factors.items()
            if factor > 0
            for limit in key.limits
        ]

    def origins(self) -> frozenset[Origin] | None:
        found = [key.origins for key in self.factors]
        return None if None in found else frozenset(origin for origins in found for origin in origins or ())
