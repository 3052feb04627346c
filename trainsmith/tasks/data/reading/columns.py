"""Works out which columns of a table hold the question, the answer, the options and the tools."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from string import ascii_lowercase

from trainsmith.tasks.data.reading.rows import BadFile, Row, parsed
from trainsmith.tasks.scorers import Match

QUESTION_FLAG = "--question-column (question_column in the TOML file)"
ANSWER_FLAG = "--answer-column (answer_column in the TOML file)"
BOTH_FLAGS = (
    "--question-column and --answer-column (question_column and answer_column in the TOML file)"
)

_CHATS = {"messages", "conversations", "conversation"}
_QUESTIONS = {
    *("question", "prompt", "instruction", "input", "inputs", "text", "query", "problem"),
    *("sentence", "message", "utterance", "review"),
}
_ANSWERS = {
    *("answer", "answers", "output", "target", "targets", "response", "completion", "solution"),
    *("ground truth", "answerkey", "answer key", "correct answer", "expected", "expected output"),
    *("label", "labels", "label text", "category", "intent", "class", "sentiment"),
}
# Beside a better name for the answer, these only sort the rows.
_TOPICS = {"category", "class"}
_OPTIONS = {"choices", "options", "endings"}
_TOOLS = {"tools", "functions", "function"}
_SYSTEM = {"system", "system prompt"}
# A question cannot be answered without these.
_PASSAGES = {"context", "passage", *_OPTIONS}
_BOOKKEEPING = re.compile(
    r"|(.* )?(id|idx|uid|uuid)|qid|index|row|no|nr|unnamed \d+|index level \d+|split|timestamp"
)


@dataclass(frozen=True)
class Columns:
    """What the user says about a file. Whatever is left empty is worked out.

    `decimal_comma` says whether the answer `3,5` means 3.5. `match` is the scorer
    that was named, which tells for example whether a list is one answer or several.
    """

    question: tuple[str, ...] = ()
    answer: str | None = None
    decimal_comma: bool | None = None
    match: Match | None = None


@dataclass(frozen=True)
class Layout:
    """The column for each part of an item. A chat is both its question and its answer.

    `input` is Alpaca's, and `options` is one column of lists or a column for each option.
    """

    question: tuple[str, ...]
    answer: str
    input: str | None
    options: tuple[str, ...]
    tools: str | None
    system: str | None

    @property
    def used(self) -> set[str]:
        """The names of all these columns."""
        names = (*self.question, self.answer, self.input, *self.options, self.tools, self.system)
        return {name for name in names if name}


def fold(name: str) -> str:
    """A column's name without its case and punctuation."""
    return re.sub(r"[\W_]+", " ", name).strip().casefold()


def is_known(name: str) -> bool:
    """Whether data sets commonly give a column this name."""
    return any(fold(name) in known for known in (_CHATS, _QUESTIONS, _ANSWERS, _OPTIONS, _TOOLS))


def is_header(cells: Iterable[str], columns: Columns) -> bool:
    """Whether the cells name all given columns, or else both a question and an answer."""
    names = {fold(cell) for cell in cells if cell.strip()}
    if given := {fold(name) for name in (*columns.question, columns.answer) if name}:
        return given <= names and (len(names) > 1 or bool(names & _CHATS))
    return bool(names & _CHATS or (names & _QUESTIONS and names & _ANSWERS))


def choose_layout(names: Sequence[str], sample: Sequence[Row], columns: Columns) -> Layout:
    """Settle the columns from their names and the first rows, or say which setting is needed."""
    question = tuple(dict.fromkeys(_find(names, name, QUESTION_FLAG) for name in columns.question))
    answer = _find(names, columns.answer, ANSWER_FLAG) if columns.answer else None

    def nested(known: Collection[str]) -> list[str]:
        return [
            name
            for name in _among(names, known)
            if any(isinstance(parsed(row.cells.get(name)), list | dict) for row in sample)
        ]

    tools = next((name for name in nested(_TOOLS) if name not in (*question, answer)), None)
    system = next((n for n in _among(names, _SYSTEM) if n not in (*question, answer)), None)
    options = nested(_OPTIONS)[:1] or _option_columns(names, sample, answer)
    if answer in options or (question and set(question) <= set(options)):
        options = []
    free = [
        name
        for name in names
        if name not in (*question, answer, tools, system, *options)
        and not _BOOKKEEPING.fullmatch(fold(name))
    ]

    chats = nested(_CHATS)
    if not question and len(chats) == 1:
        question = (chats[0],)
    if answer is None and len(question) == 1 and _ends_with_reply(question[0], sample):
        answer = question[0]
    if answer is None:
        answer = _choose_answer([name for name in free if name not in question], bool(question))
    if answer is None and question and question[0] in chats:
        answer = question[0]
    if answer is None:
        flags = ANSWER_FLAG if question else BOTH_FLAGS
        raise BadFile(f"cannot tell which column is the answer. {_listed(names)} Set {flags}")
    question = question or _choose_question([name for name in free if name != answer])
    if not question:
        raise BadFile(
            f"cannot tell which columns make the question. {_listed(names)} Name each with "
            f"{QUESTION_FLAG}"
        )

    question = tuple(name for name in question if name not in options)
    extra = None
    if [fold(name) for name in question] in (["instruction"], ["instruction", "input"]):
        question = question[:1]
        extra = next((n for n in _among(names, ("input", "context")) if n != answer), None)
    layout = Layout(question, answer, extra, tuple(options), tools, system)
    for name in layout.used:
        _find(names, name, BOTH_FLAGS)
    return layout


def _choose_answer(free: Sequence[str], has_question: bool) -> str | None:
    known = _among(free, _ANSWERS)
    if {fold(name) for name in known} == {"label", "label text"}:
        known = _among(known, {"label text"})
    known = _among(known, {"answer"})[:1] or known
    if _among(known, {"output", "response", "completion", "target"}):
        known = [name for name in known if fold(name) not in _TOPICS]
    if not known and has_question:
        known = list(free)
    elif not known and len(free) == 2:
        known = [name for name in free if fold(name) not in _QUESTIONS]
    return known[0] if len(known) == 1 else None


def _choose_question(free: Sequence[str]) -> tuple[str, ...]:
    if _among(free, {"question"}):
        return tuple(_among(free, {"question", *_PASSAGES}))
    if found := _among(free, {"instruction"}):
        return (found[0],)
    # Another form of the answer, such as a label's number, is no part of the question.
    rest = [name for name in free if fold(name) not in _ANSWERS]
    return tuple(rest) if len(rest) == 1 and (len(free) == 1 or is_known(rest[0])) else ()


def _option_columns(names: Sequence[str], sample: Sequence[Row], answer: str | None) -> list[str]:
    """`A`, `B`, `C`..., or `option_a`..., or `choice 1`..."""
    by_key = {fold(name).replace(" ", ""): name for name in names}
    numbers = [str(number) for number in range(27)]
    series = [("", list(ascii_lowercase))] + [
        (prefix, marks)
        for prefix in ("option", "choice")
        for marks in (list(ascii_lowercase), numbers, numbers[1:])
    ]
    for prefix, marks in series:
        found = []
        for mark in marks:
            if prefix + mark not in by_key:
                break
            found.append(by_key[prefix + mark])
        if len(found) < 2:
            continue
        # Bare `a` and `b` are as likely to be the operands of a sum, unless answers name them.
        answers = [answer] if answer else _among(names, _ANSWERS)
        given = [fold(str(row.cells.get(name))) for row in sample for name in answers]
        if prefix or found[0].isupper() or 2 * sum(map(given.count, marks)) > len(sample):
            return found
    return []


def _ends_with_reply(name: str, sample: Sequence[Row]) -> bool:
    return any(
        isinstance(chat := parsed(row.cells.get(name)), list)
        and len(chat) > 1
        and isinstance(chat[-1], dict)
        and chat[-1].get("role", chat[-1].get("from")) in ("assistant", "gpt")
        for row in sample
    )


def _find(names: Sequence[str], wanted: str, flag: str) -> str:
    found = _among(names, {fold(wanted)})
    if len(found) > 1:
        raise BadFile(f"two columns are named {wanted!r}; rename one")
    if not found:
        raise BadFile(f"it has no column {wanted[:60]!r}. {_listed(names)} Set {flag}")
    return found[0]


def _among(names: Iterable[str], known: Collection[str]) -> list[str]:
    return [name for name in names if fold(name) in known]


def _listed(names: Sequence[str]) -> str:
    shown = ", ".join(repr(name[:40]) for name in names[:20])
    return f"Its columns are {shown}{', ...' if len(names) > 20 else '.'}"
