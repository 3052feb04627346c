"""What the bundled families share: their names for people, and how a variant picks its wording."""

from collections.abc import Sequence
from typing import TypeVar

Names = TypeVar("Names")
Wording = TypeVar("Wording")

PEOPLE = (
    *("Ada", "Ben", "Cleo", "Dev", "Eli", "Fay", "Gus", "Hana", "Ivo", "Jun", "Kai", "Lea"),
    *("Max", "Nia", "Omar", "Pia", "Quin", "Rosa", "Sam", "Tara", "Uma", "Vic", "Wes", "Zoe"),
)


def pair(
    variant: int, tool_names: Sequence[Names], wordings: Sequence[Wording]
) -> tuple[Names, Wording]:
    """A variant's tool names and wording.

    Neighbouring variants differ in both, and every pair comes up before one comes again.
    """
    turn = variant + variant // len(tool_names)
    return tool_names[variant % len(tool_names)], wordings[turn % len(wordings)]
