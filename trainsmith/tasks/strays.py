"""Finds the few answers that were meant to be numbers or JSON like the rest, and are not.

Left in, one of them would make the whole task one of free text, and be trained on as it is.
"""

import re
from collections.abc import Mapping

from trainsmith.tasks import Item
from trainsmith.tasks.reply_json import is_structure
from trainsmith.tasks.reply_numbers import number_in
from trainsmith.tasks.reply_text import plain

_USUAL_SHARE = 0.9
# A missing value, an accountant's minus, or another country's separators.
_NEARLY_NUMBER = re.compile(
    r"nan|n/?a|null|-?inf(?:inity)?|[-?\u2013\u2014]|\([$€£]?\d[\d,.]*\)|\d[\d,.]*-"
    r"|-?\d{1,3}(?:[. ']\d{3})+(?:[.,]\d+)?|(?P<comma>-?\d+,\d+)",
    re.I,
)
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum):?", re.I)
_KEEP = "(--match text keeps it)"


def stray_answers(items: Mapping[str, Item], decimal_comma: bool | None) -> dict[str, str]:
    """The fault at each place that has one. `items` are a file's, by place and in its order."""
    return _among_numbers(items, decimal_comma) | _among_json(items)


def _among_numbers(items: Mapping[str, Item], decimal_comma: bool | None) -> dict[str, str]:
    faults = {}
    for place, item in items.items():
        odd = _NEARLY_NUMBER.fullmatch(item.answer)
        if odd and not _is_number(item.answer) and not (odd["comma"] and decimal_comma is False):
            advice = "pass --decimal-comma yes or no" if odd["comma"] else "write a plain number"
            faults[place] = f"has the answer {item.answer[:40]!r} among numbers; {advice} {_KEEP}"
    last = next(reversed(list(items)), None)
    if last and _TOTAL.fullmatch(items[last].question):
        faults[last] = f"looks like a total of the rows above; remove it {_KEEP}"
    if not faults:
        return {}
    numbers = sum(_is_number(item.answer) for place, item in items.items() if place not in faults)
    return faults if numbers and numbers + len(faults) >= _USUAL_SHARE * len(items) else {}


def _among_json(items: Mapping[str, Item]) -> dict[str, str]:
    opened = {place: item.answer for place, item in items.items() if item.answer[0] in "{["}
    if len(opened) < _USUAL_SHARE * len(items):
        return {}
    broken = [place for place, answer in opened.items() if not is_structure(answer)]
    if 2 * len(broken) >= len(opened):
        return {}
    return dict.fromkeys(broken, f"has an answer that is not valid JSON like the others {_KEEP}")


def _is_number(answer: str) -> bool:
    return number_in(plain(answer)) is not None
