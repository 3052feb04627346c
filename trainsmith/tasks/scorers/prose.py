"""Reads a reply's prose: its pieces, what it marks as its answer, and whether it stands by that.

Replies come from models under RL, so every pattern here takes time linear in the text.
"""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
# How far from an answer, in characters, its sentence is read.
REACH = 300
_MOST_MARKS = 20

# Normalising takes quadratic time on a long run of accents, so it is done in parts.
_PART = re.compile(r".{1,256}\S{0,64}", re.DOTALL)
_POWER = re.compile("[\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+")
_PLAIN = str.maketrans("\u2212\u2013\u2044\u2018\u2019\u201c\u201d", "--/''\"\"")
_LATEX_TEXT = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\{([^{}]*)\}")
_LATEX_FRACTION = re.compile(r"\\[dt]?frac\{(-?\d+)\}\{(\d+)\}")
_ESCAPE = re.compile(r"\\(?=[_$%*])")
_THOUSANDS = r"(?<![\d,])\d{1,3}(?:,\d{3})++(?!,?\d)"
# Quotes, bold type and a mark that ends a clause are skipped. The one in `a != b` is not.
# A piece is a number with its sign, a word, or one other character.
_PIECE = re.compile(
    r"""[,'"`\u3001\u3002]|\*\*|[.!?;:]{1,8}(?=[\s'"`*]|$)"""
    rf"|(?P<number>(?:(?<!\w)-)?(?:(?<![\w.])\.)?(?:{_THOUSANDS}|\d+)(?:[.:/]\d+)*)"
    rf"|(?P<other>[^\W\d{UNSPACED}]+|\S)"
)
_DECIMAL = re.compile(r"(-?)(\d*)\.(\d+)")

SENTENCE_END = re.compile(r"[.!?](?=[\s*\"']|$)|[\n\u3002]")
_CLAUSE_END = re.compile(
    r"[.!?,;](?=[\s*\"']|$)|[\n\u3002]|\b(?:but(?<!thing but)|so|because|since|therefore)\b", re.I
)
_REASON = re.compile(r"\b(?:because|since|as|which)\b", re.I)
_DENIAL = re.compile(
    r"\b(?:not|non|never|neither|nor|cannot|except|unlikely|hardly|doubt|anything but"
    r"|no (?:way|means|chance|longer)|no(?=[\s*\"'-]*\Z)"
    r"|far from|instead of|(?:other|rather) than|(?:wrong|incorrect) answer)\b"
    r"|n't\b|!=|\u2260|\\neq?\b|\u4e0d\u662f",
    re.I,
)
# In "those who did not pass are 5", nothing denies the 5.
_HARMLESS = re.compile(r"\b(?:who|that|which) (?:\w+ not|\w+n't)\b|\bno doubt\b", re.I)
_DENIED_AFTER = re.compile(
    r"""[\s*"'`)\]}$]*+(?:(?:is|was|would be) (?:not|never|wrong|incorrect|false)\b"""
    r"|(?:is|was|can)(?:n?'t|not)\b)",
    re.I,
)
_DOUBTS = r"maybe|perhaps|possibly|alternatively|might|(?:could|may) (?:also )?be"
_DOUBT = re.compile(rf"\b(?:{_DOUBTS}|unsure|not sure)\b", re.I)
_CHOICE = re.compile(r"\b(?:or|either|versus|vs|one of)\b|\u6216", re.I)
_SECOND_THOUGHT = re.compile(
    rf"[.!?\n][ *(]{{0,4}}(?:or|(?:it )?(?:{_DOUBTS})|actually,? (?:no|it)|wait)\b"
    r"|\b(?:just kidding|not sure|(?:that|this|which)(?: is|'s) (?:wrong|incorrect|not (?:right"
    r"|correct|it|the answer)))\b",
    re.I,
)
_WORKING = re.compile(r"[=+*/^]|\w ?[-x] ?\d")
_CALL = re.compile(r'<tool_call>|<function=|"name"\s*:[^{}]{0,200}"(?:arguments|parameters)"\s*:')

# From the plainest mark of an answer to the vaguest. A `####` that is not near the end is a title.
_MARKS = (
    re.compile(
        r"\\boxed\{((?:[^{}]|\{[^{}]*+\})*+)\}|<answer>([^<]*+)</answer>"
        r"|(?<!#)#### *+([^\n]{1,300}+)(?=\s*+\Z)|(?<!#)#### *+([-$\d.,]{1,300}+)$",
        re.I | re.M,
    ),
    re.compile(
        r"(?:\banswer(?: is\b:?|\**:)|^(?-i:A):(?= *+[-$\d.]))[\s*]*+"
        r"((?:[^\n.!?]|[.!?](?![\s*]|$)){1,300}+)",
        re.I | re.M,
    ),
)


class Piece(NamedTuple):
    """A word, number or sign in the form that is compared, and where it stands in the text."""

    key: str
    start: int
    end: int


class Marked(NamedTuple):
    """What a reply marks as its answer, and the text on each side of the mark."""

    before: str
    said: str
    after: str


def plain(text: str) -> str:
    """The text without typographic forms, and without the escapes of Markdown and LaTeX."""
    if not text.isascii():
        text = _POWER.sub(r"^\g<0>", text)
        text = _PART.sub(lambda part: unicodedata.normalize("NFKC", part[0]), text)
        text = text.translate(_PLAIN)
    if "\\" in text:
        text = _LATEX_FRACTION.sub(r"\1/\2", _LATEX_TEXT.sub(r"\1", _ESCAPE.sub("", text)))
    return text.replace("{,}", ",").strip()


@lru_cache(maxsize=8)
def pieces(text: str) -> tuple[Piece, ...]:
    """Split a text into its words, numbers and signs.

    Case, spacing, quotes, sentence marks and the way a number is written are left out.
    """
    return tuple(
        Piece(_number_key(found[0]) if found["number"] else found[0].casefold(), *found.span())
        for found in _PIECE.finditer(text)
        if found.lastgroup
    )


def keys(text: str) -> list[str]:
    """The text's pieces as they are compared: equal for two texts that say the same."""
    return [piece.key for piece in pieces(text)] or text.split()


def _number_key(number: str) -> str:
    number = number.replace(",", "")
    if parts := _DECIMAL.fullmatch(number):
        return f"{parts[1]}{parts[2] or 0}.{parts[3]}".rstrip("0").removesuffix(".")
    return number


def looks_like_call(text: str) -> bool:
    """Whether the text tries to call a tool. A call's arguments are no answer."""
    return bool(_CALL.search(text))


def marked_answers(text: str) -> list[Marked]:
    """Each place where the text says "this is my answer", in the plainest way that it uses."""
    for mark in _MARKS:
        found = list(mark.finditer(text))
        if len(found) > _MOST_MARKS:
            return [Marked("", "", "")]
        if found:
            return [
                Marked(text[: each.start()], each[each.lastindex or 0].strip(), text[each.end() :])
                for each in found
            ]
    return []


def clauses(before: str) -> list[str]:
    """The last clauses of the text before an answer. The very last is the answer's own."""
    return _CLAUSE_END.split(before[-REACH:])


def denied(before: str, after: str) -> bool:
    """Whether the answer between these two texts is said to be wrong."""
    clause = _HARMLESS.sub("", clauses(before)[-1].replace("_", " "))
    return bool(_DENIAL.search(clause) or _DENIED_AFTER.match(after[:REACH]))


def hedged(before: str, after: str) -> bool:
    """Whether the answer between these two texts is one of several guesses, or is taken back."""
    after = after[:REACH]
    end = SENTENCE_END.search(after)
    rest = _REASON.split(after[: end.start()] if end else after)[0]
    opening = SENTENCE_END.split(before[-REACH:])[-1]
    return bool(
        _CHOICE.search(f"{clauses(before)[-1]} {rest}")
        or _DOUBT.search(f"{opening} {rest}")
        or _SECOND_THOUGHT.search(after)
        or (end and end[0] == "?" and opening.strip())
    )


def stands(before: str, after: str) -> bool:
    """Whether a reply commits to the answer between these two texts."""
    return not denied(before, after) and not hedged(before, after)


def repeats_itself(before: str) -> bool:
    """Whether a reply words a second guess like its first, as in "It is 4. It is 5."

    `before` is all that precedes the second guess.
    """
    *earlier, own = (clause.strip().casefold() for clause in clauses(before))
    last = next((clause for clause in reversed(earlier) if clause), "")
    if not any(map(str.isalpha, own)) or not last.startswith(own):
        return False
    # Working, as in "x = 6 - 1" and then "x = 5", is no guess. Nor is "it is not 4".
    return not (_WORKING.search(last, len(own)) or _DENIAL.search(last))
