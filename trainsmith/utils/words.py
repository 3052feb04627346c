"""Formats numbers and long text, alike for the commands and the report."""


def number(value: float | None) -> str:
    """A number with three decimals, or a dash for None."""
    return "-" if value is None else f"{value:.3f}"


def count(amount: int, noun: str) -> str:
    """An amount with its noun, such as "1 pod" or "1,200 pods"."""
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def cut(text: str, length: int) -> str:
    """At most `length` characters of `text`, with "..." after them if there were more."""
    return text if len(text) <= length else f"{text[:length]}..."
