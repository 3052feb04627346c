"""Measures an untrained model, and samples no greedy reply that any command has sampled before.

A score is cached for one set of rows, one scorer and one limit on replies. The replies behind it
also serve other selections of those rows, other scorers and any lower limit.
"""

from collections.abc import Callable

from trainsmith.engine import GenerateRequest
from trainsmith.episode.eval_sets import EvalSet
from trainsmith.models.sequences import Completion, Prompt
from trainsmith.runs.records import GreedyReplies
from trainsmith.store import Slot, Store
from trainsmith.types import Score
from trainsmith.utils.seeds import digest

Answer = Callable[[GenerateRequest], list[Completion]]


def measure_untrained(store: Store, eval_set: EvalSet, model: str, answer: Answer) -> Score:
    """Score an untrained model whose tokens `answer` supplies, and store the score."""
    answer = _Remembering(store, eval_set.replies_folder(model), answer)
    score = eval_set.score(model, None, answer).without_replies()
    return eval_set.baseline(store, model).commit(score)


class _Remembering:
    """Each batch is stored as it comes, so a baseline that is interrupted goes on from there."""

    def __init__(self, store: Store, folder: str, answer: Answer) -> None:
        self._store, self._folder, self._answer = store, folder, answer
        self._known: dict[str, list[Completion]] = {}
        for key in store.keys(folder):
            self._learn(Slot(store, key, GreedyReplies).read())

    def __call__(self, request: GenerateRequest) -> list[Completion]:
        if request.temperature:
            return self._answer(request)
        replies = {prompt.key: self._recall(prompt) for prompt in request.prompts}
        if asked := [prompt for prompt in request.prompts if replies[prompt.key] is None]:
            sampled = self._answer(request.model_copy(update={"prompts": asked}))
            pairs = list(zip(asked, sampled, strict=True))
            replies |= {prompt.key: reply for prompt, reply in pairs}
            new = GreedyReplies(replies={digest(p.tokens): (r.tokens, r.cut_off) for p, r in pairs})
            Slot(self._store, f"{self._folder}/{digest(new.replies)}.json", GreedyReplies).write(
                new
            )
        return [reply for reply in replies.values() if reply]

    def _learn(self, stored: GreedyReplies) -> None:
        for prompt, (tokens, cut_off) in stored.replies.items():
            self._known.setdefault(prompt, []).append(Completion(tokens, [], cut_off))

    def _recall(self, prompt: Prompt) -> Completion | None:
        for reply in self._known.get(digest(prompt.tokens), ()):
            if len(reply.tokens) > prompt.max_tokens:
                return Completion(reply.tokens[: prompt.max_tokens], [], cut_off=True)
            if len(reply.tokens) == prompt.max_tokens or not reply.cut_off:
                return reply
        return None
