"""Finds the one number that a reply gives as its answer."""

import re
from fractions import Fraction

from trainsmith.tasks.scorers.prose import (
    REACH,
    SENTENCE_END,
    denied,
    hedged,
    marked_answers,
    repeats_itself,
    stands,
)

_CURRENCY = "$\u20ac\u00a3\u00a5\u20b9"
_SCALES = {"hundred": 10**2, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_LONGEST = 400
# Takes in all that hangs together, such as 2^3 or 1.2.3, so that no part passes for a number.
_FIGURE = re.compile(
    rf"(?P<sign>(?<![\w)])-[{_CURRENCY}]?|\b(?:minus|negative) )?"
    r"(?P<digits>(?:(?<![\w.])\.)?\d++(?:(?:[.,:/^]|e[-+]?)\d++)*+)"
    rf"(?: (?P<scale>{'|'.join(_SCALES)})\b)?",
    re.I,
)
_VALUE = re.compile(r"(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d+)?(?:e[-+]?\d{1,3})?|\d+/\d+", re.I)
_ALONE = re.compile(rf"[{_CURRENCY}+]? ?(?:{_FIGURE.pattern})\.? ?[%{_CURRENCY}]?", re.I)
_PADDED = re.compile(r"-?0\d")
# The number is part of a name, a sum or a bound, or is passed to a function.
_BOUND_BEFORE = re.compile(
    r"(?:[a-z]|[a-z][-_]|[a-z]\([^()]*|sqrt\{|(?:[/^<\u221a\u00b1\u2264\u2265]|(?<![-=\w])>)[ {(]*"
    rf"|\w ?\+ ?|\b(?:than|at least|at most) [{_CURRENCY}]?)\Z",
    re.I,
)
_BOUND_AFTER = re.compile(r" ?(?:[+^\u03c0]|\\(?:pi|sqrt)|[-*/] ?[\d(])|[kx]\b")
_WORD = re.compile(r"[^\W\d_]+")
_LINKS = {"is", "are", "was", "equals", "gives", "makes", "leaves", "get", "yields", "so", "but"}
# After another number, one of these leaves it open which of the two is the answer.
_JOINS = re.compile(
    r"\b(?:and|or|to|in|for|on|at|by|per|after|over|with|from|out of|then|also|plus|times)"
    r"(?: the)?\W*\Z",
    re.I,
)


def number_in(answer: str) -> Fraction | None:
    """The value of a text that is only a number, perhaps with a currency or percent sign."""
    found = _ALONE.fullmatch(answer)
    return _value(found) if found else None


def is_padded(answer: str) -> bool:
    """Whether a number has leading zeros, as 007 does, which make it a name."""
    return bool(_PADDED.match(answer))


def final_number(reply: str) -> Fraction | None:
    """The marked answer, or else the last number. None if the reply commits to no one number."""
    marks = [mark for mark in marked_answers(reply) if not denied(mark.before, mark.after)]
    if not any(_FIGURE.search(mark.said) for mark in marks):
        return _last_number(reply) if marks == marked_answers(reply) else None
    values = set[Fraction | None]()
    for before, said, after in marks:
        if _FIGURE.search(said):
            said, *reason = re.split(r"\b(?:because|since|which)\b| \((?=[^()]*[-+*/x] ?\d)", said)
            firm = not hedged(before, "" if reason else after) and not _lists_more(after)
            values.add(_last_number(said) if firm else None)
    return values.pop() if len(values) == 1 else None


def _value(found: re.Match[str]) -> Fraction | None:
    digits = found["digits"]
    if len(digits) > _LONGEST or not _VALUE.fullmatch(digits):
        return None
    try:
        value = Fraction(digits.replace(",", ""))
    except (ValueError, ZeroDivisionError):
        return None
    return (-value if found["sign"] else value) * _SCALES.get((found["scale"] or "").lower(), 1)


def _lists_more(after: str) -> bool:
    return bool(re.match(r"(?:[\s,;./]|and\b)++-?\d[\d.,]*+ *+(?:\n|\Z|\d)", after[:REACH]))


def _last_number(text: str) -> Fraction | None:
    figures = list(_FIGURE.finditer(text))[-3:]
    refused = None
    # "5, not 4" gives 5.
    if len(figures) > 1 and re.search(r"[,(] ?not \W?\Z", text[: figures[-1].start()][-REACH:]):
        refused = _value(figures.pop())
    if not figures:
        return None
    last = figures[-1]
    before, after, value = text[: last.start()], text[last.end() :], _value(last)
    if _BOUND_BEFORE.search(before[-40:]) or _BOUND_AFTER.match(after) or value == refused:
        return None
    if not stands(before, after):
        return None
    if len(figures) > 1 and _is_listed(text, figures[-2], last):
        return None
    return value


def _is_listed(text: str, earlier: re.Match[str], last: re.Match[str]) -> bool:
    """Whether the last number merely follows another, instead of concluding from it."""
    gap, before = text[earlier.end() : last.start()][-REACH:], text[: earlier.start()]
    words = _WORD.findall(gap.lower())
    repeated = _value(earlier) != _value(last) and repeats_itself(text[: last.start()])
    if re.search(r"(?:=|->|=>|\u2192|\u2248|>>)\W*\Z", gap):
        return repeated
    sentence = SENTENCE_END.split(before[-REACH:])[-1]
    if SENTENCE_END.search(gap):
        if _value(earlier) == _value(last) and (words or "=" in sentence or not before):
            return False
        bare = not _WORD.search(SENTENCE_END.split(gap)[-1])
        told = "=" in sentence or len(_WORD.findall(sentence) + words) > 3
        return (bare and not told) or repeated
    if (words and words[-1] in _LINKS) or (gap.rstrip("$* ") == ":" and _WORD.search(sentence)):
        return repeated
    return len(words) < 2 or bool(_JOINS.search(gap)) or repeated
