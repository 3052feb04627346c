"""Numbers as the commands and the report write them."""


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def cut(text: str, length: int) -> str:
    """At most `length` characters of it, with a mark if there were more."""
    return text if len(text) <= length else f"{text[:length]}..."
