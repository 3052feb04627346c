"""Numbers as the commands and the report write them."""


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"
