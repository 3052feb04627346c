"""Decides whether a reply gives an answer in words: a label of a set, or free text."""

import re
from collections.abc import Iterator
from functools import lru_cache

from trainsmith.tasks.scorers.prose import (
    REACH,
    SENTENCE_END,
    UNSPACED,
    clauses,
    denied,
    hedged,
    keys,
    marked_answers,
    pieces,
    plain,
    repeats_itself,
    stands,
)

LabelKey = tuple[str, ...]

# Signs that belong to a label stay on it: C++, C#, A-.
_LABEL_WORD = re.compile(
    rf"(?:(?<!\w)-)?\d++(?:\.\d++)*+[+]?|[^\W\d_{UNSPACED}]++(?:[+#]++|-(?!\w))?"
    r"""|[^\s_\-.,;:!?'"`*()\[\]{}\\\u3001\u3002]"""
)
_GLUED_BEFORE, _GLUED_AFTER = re.compile(r"\w[-_'/]\Z"), re.compile(r"[-_/][^\W_]")
_OPTION = re.compile(r"\W{0,3}[A-Za-z][).:]")
# Labels that are also everyday words: "a city", "I think", "there is no doubt".
_EVERYDAY = re.compile(r"(?:[aAI]|no)(?: (?!(?:is|or|and|because|it)\b)[a-z]{2}|'[a-z])")
_ARTICLES = {"the", "a", "an"}
_LEADS = {
    *("is", "was", "are", "were", "be", "s", "=", "by", "in", "at", "to", "on", "from", "as"),
    *("called", "named", "found", "get", "got", "answer", "result", "\u662f", "\u5728", "\u4e3a"),
}
_FILLERS = {"so", "thus", "therefore", "ok", "okay", "sure", "well", "done", "finally", "yes"}
_WRAPS = {")": "(", "]": "[", "*": "*", "$": "$"}
_ABOUT = re.compile(r"""[*"']* (?:is|was|are|were) the [^,;.\n]*\.?""")


def label_key(label: str) -> LabelKey:
    """A label's words as they are compared: equal for `card_lost` and `Card lost`."""
    words = _LABEL_WORD.findall(label)
    return tuple(_word_key(word) for word in words) or tuple(label.split())


def _word_key(word: str) -> str:
    whole, point, part = word.partition(".")
    return whole if point and not part.strip("0") else word.casefold()


@lru_cache(maxsize=16)
def _index(labels: tuple[str, ...]) -> dict[LabelKey, list[str]]:
    index: dict[LabelKey, list[str]] = {}
    for label in map(plain, labels):
        index.setdefault(label_key(label), []).append(label)
    return index


def is_other_label(answer: str, reply: str, labels: tuple[str, ...]) -> bool:
    """Whether the reply is, or ends with, a label that could be taken for the answer."""
    index, own = _index(labels), label_key(answer)
    if len(spellings := index.get(own, [])) > 1 and answer in spellings and not answer[0].isdigit():
        # Only their spelling tells these apart, so it must be the answer's.
        spelled = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        return set(re.findall(rf"(?<!\w)(?:{spelled})(?!\w)", reply)) != {answer}
    given = label_key(reply[-REACH:])
    if given[-len(own) :] != own:
        return given in index
    return any(given[at:] in index for at in range(len(given) - len(own)))


def names_label(answer: str, reply: str, labels: tuple[str, ...]) -> bool:
    """Whether the reply, or each answer that it marks, stands by this label and by no other."""
    own = label_key(answer)
    known = {own, *_index(labels)}
    if label_key(reply) in known:
        return label_key(reply) == own
    if answer.endswith("?"):
        reply = reply.replace("?", ".")
    marks = [mark for mark in marked_answers(reply) if any(_mentions(mark.said, known))]
    if marks:
        listed = map(label_key, clauses(marks[-1].after[:REACH]))
        return known.intersection(listed) <= {own} and all(
            stands(before, after) and _names_only(own, said, known) for before, said, after in marks
        )
    return _names_only(own, reply, known)


def _names_only(own: LabelKey, text: str, known: set[LabelKey]) -> bool:
    named = False
    for count, (key, start, end) in enumerate(_mentions(text, known)):
        before, after = text[max(start - REACH, 0) : start], text[end : end + REACH]
        if count == 0 and len(key[0]) == 1 and start < 4 and _OPTION.fullmatch(text, 0, end + 1):
            # The option's own text follows, and may well say "or".
            after = "." + after[1:] if re.match(r". *(?:or|maybe)\b", after) else ""
        if count > REACH:
            return False
        if key != own:
            if not denied(before, after):
                return False
        elif (
            _GLUED_BEFORE.search(before)
            or _GLUED_AFTER.match(after)
            or denied(before, after)
            or hedged(before, after)
        ):
            return False
        else:
            named = True
    return named


def _mentions(text: str, known: set[LabelKey]) -> Iterator[tuple[LabelKey, int, int]]:
    """The longest label at each place, so "not spam" is no mention of "spam"."""
    found = list(_LABEL_WORD.finditer(text))
    words = [_word_key(word[0]) for word in found]
    sizes: dict[str, set[int]] = {}
    for key in filter(None, known):
        sizes.setdefault(key[0], set()).add(len(key))
    free = 0
    for at, word in enumerate(words):
        if at < free or word not in sizes:
            continue
        for size in sorted(sizes[word], reverse=True):
            if len(key := tuple(words[at : at + size])) == size and key in known:
                if size > 1 or not _EVERYDAY.match(text, found[at].start()):
                    yield key, found[at].start(), found[at + size - 1].end()
                free = at + size
                break


def says(answer: str, reply: str) -> bool:
    """Whether the reply is the answer, marks it, or is a sentence that leads up to it."""
    wanted = _without_article(keys(answer))
    if _without_article(keys(reply)) == wanted:
        return True
    if marks := marked_answers(reply):
        return all(
            stands(before, after) and _without_article(keys(said)) == wanted
            for before, said, after in marks
        ) or (len(marks) == 1 and ends_with(answer, reply, strictly=True))
    opening = pieces(reply)[: len(keys(answer))]
    if opening and [piece.key for piece in opening] == keys(answer):
        rest = reply[opening[-1].end :]
        if _ABOUT.fullmatch(rest) and stands("", rest) and not denied(rest.rstrip("."), ""):
            return True
    return ends_with(answer, reply, strictly=True)


def _without_article(words: list[str]) -> list[str]:
    # In "a + b" and "a b c" it is a name.
    named = len(words) < 2 or words[0] not in _ARTICLES or len(words[1]) < 2
    return words if named else words[1:]


def ending_at(answer: str, reply: str) -> tuple[str, str] | None:
    """The text on each side of the answer, if the reply ends with it, perhaps in brackets."""
    wanted, given = keys(answer), pieces(reply)
    for wraps in range(3):
        end = len(given) - wraps
        start = end - len(wanted)
        if not wanted or start < wraps:
            return None
        if wraps and _WRAPS.get(given[end].key) is None:
            return None
        opened = [piece.key for piece in given[start - wraps : start]]
        closed = [_WRAPS[piece.key] for piece in reversed(given[end:])]
        if opened == closed and [piece.key for piece in given[start:end]] == wanted:
            return reply[: given[start - wraps].start], reply[given[-1].end :]
    return None


def ends_with(answer: str, reply: str, strictly: bool = False) -> bool:
    """Whether the answer ends the reply, and is not the tail of a list or of a longer name.

    `strictly` wants a word such as "is" just before it.
    """
    sides = ending_at(answer, reply)
    if sides is None or not stands(*sides) or repeats_itself(sides[0]):
        return False
    before = sides[0][-REACH:].rstrip(" *\"'`")
    if not before or before.endswith((":", "->", "=>", "\u2192", " -", "\u2014", "####")):
        return True
    *earlier, own = clauses(before)
    if not keys(own):
        # On its own after a comma or a line break, it may be the last of a list.
        last = next((clause for clause in reversed(earlier) if clause.strip()), "")
        if last.rstrip().endswith(":") or _FILLERS.issuperset(keys(last)):
            return True
        ended = SENTENCE_END.match(before[-1])
        return denied(last, "") or (not strictly and bool(ended) and len(keys(last)) > 3)
    words = keys(own)
    if words[-1] in _LEADS or (words[-1] in _ARTICLES and {*words[-2:-1]} <= _LEADS):
        return True
    if strictly or words[-1] == "and" or not words[-1].isalpha():
        return False
    if re.match(f"[{UNSPACED}]", words[-1]):
        return True
    # A capital sets a name apart from the words before it, if the reply writes one too.
    if answer[0].isupper() and not reply[len(sides[0]) :].islower():
        return own.split()[-1].islower() and (len(words) > 1 or words[0].endswith("s"))
    # "The failing service cart" and "it hit cart", but not "auth tax cart".
    return not _ARTICLES.isdisjoint(words[-3:]) or not {"i", "we", "it"}.isdisjoint(words[-2:])
