"""Turns chat rows into batches of tokens. It needs no torch, so a job can be sized anywhere."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from trainsmith.errors import JobFault
from trainsmith.jobs.chat_rows import ChatRow
from trainsmith.models.chat import ChatFormat, Message
from trainsmith.models.sequences import Trajectory, shared_length
from trainsmith.models.tool_calls import ToolCall
from trainsmith.sandbox.folders import CONFIG


@dataclass(frozen=True)
class Batch:
    """The rows of one step, sorted so that neighbours begin alike."""

    rows: list[Trajectory]

    @property
    def tokens(self) -> int:
        """As the limit counts them: a prompt that all the rows begin with counts once."""
        shared = shared_length(*(row.tokens[: row.sampled[0]] for row in self.rows))
        return shared + sum(len(row.tokens) - shared for row in self.rows)


class Batches:
    """Endless passes over the rows, each in a new order. Rows over `seq_len` are left out."""

    def __init__(
        self, rows: Sequence[ChatRow], chat: ChatFormat, batch_size: int, seq_len: int, seed: int
    ) -> None:
        self._rows, self._chat, self._batch_size, self._seq_len = rows, chat, batch_size, seq_len
        self._seed = seed
        # Rendered when first needed, since a short job reads few rows of a large file.
        self._rendered: dict[int, Trajectory | None] = {}

    @property
    def long_rows(self) -> int:
        """How many have been left out so far."""
        return sum(row is None for row in self._rendered.values())

    @property
    def rows_used(self) -> int:
        """How many different ones have been in a batch so far."""
        return len(self._rendered) - self.long_rows

    def __iter__(self) -> Iterator[Batch]:
        rows = self._shuffled()
        while True:
            yield Batch(sorted(islice(rows, self._batch_size), key=lambda row: row.tokens))

    def _shuffled(self) -> Iterator[Trajectory]:
        rng, size = random.Random(self._seed), len(self._rows)
        while self.long_rows < size:
            for number in rng.sample(range(size), size):
                if number not in self._rendered:
                    self._rendered[number] = self._render(self._rows[number])
                if row := self._rendered[number]:
                    yield row
        message = f"every row is longer than data.seq_len ({self._seq_len})."
        raise JobFault("prompt_too_long", message, CONFIG)

    def _render(self, row: ChatRow) -> Trajectory | None:
        try:
            trajectory = as_trajectory(row, self._chat, self._seq_len)
        except ValueError as error:
            raise JobFault("bad_messages", str(error)[:400], CONFIG) from None
        return trajectory if len(trajectory.tokens) <= self._seq_len else None


def as_trajectory(row: ChatRow, chat: ChatFormat, seq_len: float = float("inf")) -> Trajectory:
    """The tokens that a model would have seen and sampled, had it given the row's replies.

    It stops once they are over `seq_len`.
    """
    tools = [tool.model_dump() for tool in row.tools or ()]
    trajectory, told = Trajectory(), list[Message]()
    opening = row.opening
    for number, message in enumerate(row.messages):
        calls = [ToolCall(call.name, call.arguments) for call in message.tool_calls or ()]
        said = {"role": message.role, "content": message.content}
        if message.role != "assistant" or number < opening:
            told.append(said | {"content": message.content + "".join(map(str, calls))})
            continue
        so_far = trajectory.tokens
        so_far += chat.continuation(so_far, told) if so_far else chat.prompt(told, tools)
        reply, told = chat.reply(chat.restated(said)["content"], calls), []
        trajectory.add_sampled(reply, [0.0] * len(reply))
        if len(trajectory.tokens) > seq_len:
            break
    return trajectory
