"""A task's hidden eval set: its items, how a model is scored on them, and the untrained scores."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from heapq import nlargest

from trainsmith.config import REFERENCES, EvalConfig, RunConfig
from trainsmith.engine import GenerateRequest
from trainsmith.errors import Unmeasured, UsageError
from trainsmith.models.chat import VERSION as CHAT_VERSION
from trainsmith.models.chat import ChatFormat
from trainsmith.models.loading import fingerprint, load_chat, model_context
from trainsmith.models.sequences import Completion, Generate, Prompt
from trainsmith.models.tool_calls import ToolCall, parse_reply
from trainsmith.runs.planning import FRESH as FRESH
from trainsmith.runs.planning import Assignment
from trainsmith.store import Slot, Store
from trainsmith.tasks import Item, Task, hidden_items, scorers
from trainsmith.tasks.data.task import DataTask
from trainsmith.tasks.loading import data_task, make_task
from trainsmith.types import Score, ScoredReply
from trainsmith.utils.seeds import derive_seed, digest

# The dev items, which give feedback. Those that go with edition N are the edition DEV - N.
DEV = -2
_REPLIES_MEASURED, _LONGEST_CONTEXT = 500, 32_768
# Each token of a batch reads all the weights, so short rows are sampled at least so many at once.
# On a CPU, 200 were 3% faster, and their cache took 0.85 GB more with SmolLM2-135M.
SHORT_ROWS = 64


class EvalSet:
    """The items on which one variant of a task is scored.

    A run uses the same items and draws throughout, so each baseline is measured once. Another
    `edition` is another draw of items.
    """

    def __init__(self, config: RunConfig, family: str, variant: int, edition: int = 0) -> None:
        self._config, self._family, self._variant, self._edition = config, family, variant, edition
        later = [edition] if edition else []
        self._seed = derive_seed(config.chosen_seed, "eval", family, variant, *later)
        self.task = make_task(family, variant, config.tasks.level)

    @cached_property
    def items(self) -> list[Item]:
        """The hidden items, drawn from the run's seed."""
        drawing = self.task, self._variant, self._seed, self._config.eval.items
        if self._edition >= 0:
            return hidden_items(*drawing)
        if self._edition == FRESH:
            return hidden_items(*drawing, "fresh", apart_from=self._items_of(0))
        quoted = self._items_of(FRESH) if self._config.study.kind == "teach" else []
        secret = [*self._items_of(DEV - self._edition), *quoted]
        with suppress(UsageError):
            return hidden_items(*drawing, "practice", never_asking={i.question for i in secret})
        # A family may have few wordings, and other data behind each.
        try:
            return hidden_items(*drawing, "practice", apart_from=secret)
        except UsageError as error:
            raise UsageError(f"{error}, as dev items for rounds; set agent.rounds = 1") from None

    @property
    def source(self) -> str:
        """What its items are, in a user's words."""
        if self._edition <= DEV:
            return "dev items"
        return "fresh items" if self._edition == FRESH else "hidden items"

    def settings(self, model: str) -> EvalConfig:
        """Return how that model is sampled."""
        return self._config.eval

    def practice_items(self, seed: int, count: int) -> list[Item]:
        """Draw items for a job to train on. None of them is in the eval set."""
        seed = derive_seed(seed, "practice")
        return hidden_items(self.task, self._variant, seed, count, "practice", self.items)

    def score(
        self,
        base_model: str,
        job: str | None,
        answer: Callable[[GenerateRequest], list[Completion]],
    ) -> Score:
        """Score a base model, or a job's trained one, whose tokens `answer` supplies."""
        config = self.settings(base_model)

        def generate(prompts: Sequence[Prompt]) -> list[Completion]:
            return answer(
                GenerateRequest(
                    base_model=base_model,
                    job=job,
                    temperature=config.temperature,
                    prompts=list(prompts),
                    prime_rl=self._config.prime_rl,
                )
            )

        # Derived again, since the pod sees the sampling seeds and must not learn the items' one.
        draws = derive_seed(self._seed, "sampling")
        return evaluate(self.task, self.items, load_chat(base_model), generate, config, draws)

    def baseline(self, store: Store, model: str) -> Slot[Score]:
        """Return the place in the store of an untrained model's score."""
        key = digest(fingerprint(model), CHAT_VERSION, self._content, *self._sampler)
        return Slot(store, f"baselines/{key}.json", Score)

    def baselines(self, store: Store) -> dict[str, float]:
        """Return the stored untrained score of each base model, or raise `Unmeasured`."""
        scores = {}
        for model in self._config.job.base_models:
            if (found := self.baseline(store, model).find()) is None:
                raise Unmeasured(f"{model} has no untrained score on {self._family}")
            scores[model] = found.score
        return scores

    def replies_folder(self, model: str) -> str:
        """Return where the store keeps an untrained model's greedy replies to this family."""
        return f"replies/{digest(fingerprint(model), self._family, *self._sampler)}"

    @property
    def _sampler(self) -> list[str]:
        """vLLM samples in bfloat16 and with draws of its own, so its scores are kept apart."""
        return ["vllm"] if self._config.compute.engine == "prime-rl" else []

    def _items_of(self, edition: int) -> list[Item]:
        return eval_set_for(self._config, self._family, self._variant, edition).items

    @cached_property
    def _content(self) -> str:
        """Covers the items themselves, so that an edited family cannot meet a stale score."""
        return digest(
            scorers.VERSION,
            self._seed,
            self._config.eval.model_dump(),
            # As text, since a prompt shows the keys in their order and `digest` sorts them.
            json.dumps([tool.schema() for tool in self.task.tools]),
            [(item.question, item.answer) for item in self.items],
        )


class DataEvalSet(EvalSet):
    """A split of a data task, scored as the model will be served. It depends on no seed."""

    task: DataTask

    @cached_property
    def items(self) -> list[Item]:
        """The split's rows: all for the score that `teach` quotes, and else `eval.items`."""
        rows: list[Item] = getattr(self.task.splits, self._split)
        return rows if self._edition == FRESH else rows[: self._config.eval.items]

    @property
    def source(self) -> str:
        """The split's name, in a user's words."""
        return f"{self._split} rows"

    def settings(self, model: str) -> EvalConfig:
        """Sample greedily, with room for the longest answer, and as many rows at once as fit."""
        chat, config = load_chat(model), self._config.eval
        longest = max(len(chat.reply(text)) for text in self._long_replies)
        room = max(config.max_turn_tokens, longest + longest // 4)
        context = min(model_context(model), _LONGEST_CONTEXT)
        width = room + max(len(chat.prompt(item.messages, item.tools or [])) for item in self.items)
        fitting = max(1, config.batch_size * config.max_context_tokens // width)
        changes = {
            "temperature": 0,
            "max_turn_tokens": room,
            "max_context_tokens": int(context),
            "batch_size": min(max(config.batch_size, SHORT_ROWS), fitting),
        }
        return config.model_copy(update=changes)

    @property
    def _split(self) -> str:
        """A run rewards its agent on the hidden rows, so no study quotes that agent on them."""
        study, has_test = self._config.study, bool(self.task.splits.test)
        if self._edition <= DEV:
            return "dev"
        if study.kind == "teach" and _has_a_runs_agent(self._config) and not has_test:
            return "dev" if self._edition == FRESH else "hidden"
        if self._edition == FRESH or (study.kind == "eval" and self._config.agent.rounds > 1):
            return "test" if has_test else "hidden"
        return "dev" if study.kind in {"teach", "eval"} else "hidden"

    @cached_property
    def _long_replies(self) -> list[str]:
        replies = {item.right_reply for item in (*self.task.splits.train, *self.items)}
        return nlargest(_REPLIES_MEASURED, replies, key=lambda text: (len(text.encode()), text))

    @cached_property
    def _content(self) -> str:
        return digest(
            scorers.VERSION,
            repr(self.task.scorer),
            self._config.eval.max_turn_tokens,
            self._long_replies,
            [(item.messages, json.dumps(item.tools), item.answers) for item in self.items],
        )


@lru_cache(maxsize=64)
def eval_set_for(config: RunConfig, family: str, variant: int, edition: int = 0) -> EvalSet:
    """Return the eval set of a family's variant."""
    return (DataEvalSet if data_task(family) else EvalSet)(config, family, variant, edition)


def eval_set_of(assignment: Assignment) -> EvalSet:
    """Return the eval set on which an episode is scored."""
    return eval_set_for(
        assignment.config, assignment.family, assignment.variant, assignment.edition
    )


def dev_edition(assignment: Assignment) -> int:
    """Return the edition on which an episode's rounds are scored."""
    # On a data task, `teach` chooses among its attempts on the dev rows as well.
    same = assignment.config.study.kind == "teach" and data_task(assignment.family)
    return assignment.edition if same else DEV - assignment.edition


def dev_set_of(assignment: Assignment) -> EvalSet:
    """Return the items that an episode's feedback comes from."""
    return eval_set_for(
        assignment.config, assignment.family, assignment.variant, dev_edition(assignment)
    )


def refuse_rounds_without_rows(config: RunConfig) -> None:
    """Refuse a study of several rounds that would have no unseen rows left to quote a score on."""
    if config.agent.rounds > 1 and (name := lacks_rows_for_rounds(config)):
        raise UsageError(
            f"agent.rounds: the dev rows of {name} would give feedback, and its hidden rows may "
            "have trained this agent, so none are left to score it on. Give the family a test "
            "file, or set agent.rounds = 1"
        )


def lacks_rows_for_rounds(config: RunConfig) -> str | None:
    """Return a data task on which the study can quote its agent only on the dev rows."""
    for name in config.tasks.families if _has_a_runs_agent(config) else ():
        if (task := data_task(name)) and not task.splits.test:
            return name
    return None


def _has_a_runs_agent(config: RunConfig) -> bool:
    return not set(config.study.entrants) <= set(REFERENCES)


def evaluate(
    task: Task,
    items: Sequence[Item],
    chat: ChatFormat,
    generate: Generate,
    config: EvalConfig,
    seed: int,
) -> Score:
    """Play each item against a model, and return the mean score.

    The model is asked only for tokens, so the tools and answers stay here. An item that runs out of
    turns, tokens or context scores 0. Each item's random draws depend only on `seed`, so two models
    differ by their weights alone.
    """
    tools = [tool.schema() for tool in task.tools]
    items, scores = [item.attempt() for item in items], [0.0] * len(items)
    replies, calls = [("", False)] * len(items), [list[str]() for _ in items]
    for start in range(0, len(items), config.batch_size):
        going = {
            number: chat.prompt(item.messages, item.tools or tools)
            for number, item in enumerate(items[start : start + config.batch_size], start)
        }
        for turn in range(task.max_calls + 1 + config.spare_turns):
            prompts = [
                Prompt(
                    number,
                    tokens,
                    min(room, config.max_turn_tokens),
                    derive_seed(seed, number, turn),
                )
                for number, tokens in going.items()
                if (room := config.max_context_tokens - len(tokens)) > 0
            ]
            going = {}
            for prompt, completion in zip(
                prompts, generate(prompts) if prompts else [], strict=True
            ):
                item, text = items[prompt.key], chat.text(completion.tokens)
                reply, replies[prompt.key] = parse_reply(text), (text, completion.cut_off)
                if reply.calls and tools:
                    results = [
                        {"role": "tool", "content": task.call(item, call.name, call.arguments)}
                        for call in reply.calls
                    ]
                    calls[prompt.key] += map(_call_line, reply.calls, results)
                    told = chat.continuation(completion.tokens, results)
                    going[prompt.key] = prompt.tokens + completion.tokens + told
                elif not completion.cut_off:
                    # Where no tool can be run, a call is part of the answer.
                    answer = text if reply.attempts and not tools else reply.content
                    scores[prompt.key] = task.score(item, answer)
    scored = [
        ScoredReply(
            question=item.question,
            answer=str(item.answer),
            reply=reply,
            score=score,
            calls=made,
            cut_off=cut_off,
        )
        for item, (reply, cut_off), made, score in zip(items, replies, calls, scores, strict=True)
    ]
    return Score(score=sum(scores) / len(items), items=len(items), replies=scored)


def _call_line(call: ToolCall, result: dict[str, str]) -> str:
    return f"{call.name}({json.dumps(call.arguments, ensure_ascii=False)}) -> {result['content']}"
