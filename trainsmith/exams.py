"""One task's hidden eval within a run, and the cache of untrained scores on it."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

from trainsmith.config import RunConfig
from trainsmith.engine import GenerateRequest
from trainsmith.evaluation import evaluate
from trainsmith.models import fingerprint, load_chat
from trainsmith.planning import Assignment
from trainsmith.records import Score
from trainsmith.seeds import derive_seed, digest
from trainsmith.sequences import Completion, Prompt
from trainsmith.store import Slot, Store
from trainsmith.tasks import Item, hidden_items
from trainsmith.tasks.loading import make_task

# The edition that shares no item with edition 0, on which `teach` makes its choice.
FRESH = -1


class Exam:
    """A task has the same items and draws all through a run, so each baseline is measured once."""

    def __init__(self, config: RunConfig, family: str, variant: int, edition: int = 0) -> None:
        self._config, self._family, self._variant, self._edition = config, family, variant, edition
        later = [edition] if edition else []
        self._seed = derive_seed(config.chosen_seed, "eval", family, variant, *later)
        self.task = make_task(family, variant, config.tasks.level)

    @cached_property
    def items(self) -> list[Item]:
        drawing = self.task, self._variant, self._seed, self._config.eval.items
        if self._edition != FRESH:
            return hidden_items(*drawing)
        used = exam_for(self._config, self._family, self._variant).items
        return hidden_items(*drawing, "fresh", apart_from=used)

    def practice_items(self, seed: int, count: int) -> list[Item]:
        """For a job to train on. None is one of the exam's."""
        seed = derive_seed(seed, "practice")
        return hidden_items(self.task, self._variant, seed, count, "practice", self.items)

    def score(
        self,
        base_model: str,
        job: str | None,
        answer: Callable[[GenerateRequest], list[Completion]],
    ) -> Score:
        config = self._config.eval

        def generate(prompts: Sequence[Prompt]) -> list[Completion]:
            return answer(
                GenerateRequest(
                    base_model=base_model,
                    job=job,
                    temperature=config.temperature,
                    prompts=list(prompts),
                )
            )

        # Derived again, since the pod sees the sampling seeds and must not learn the items' one.
        draws = derive_seed(self._seed, "sampling")
        return evaluate(self.task, self.items, load_chat(base_model), generate, config, draws)

    def baseline(self, store: Store, model: str) -> Slot[Score]:
        return Slot(store, f"baselines/{digest(fingerprint(model), self._content)}.json", Score)

    def baselines(self, store: Store) -> dict[str, float]:
        models = self._config.job.base_models
        return {model: self.baseline(store, model).read().score for model in models}

    @cached_property
    def _content(self) -> str:
        """Covers the items themselves, so that an edited family cannot meet a stale score."""
        return digest(
            self._seed,
            self._config.eval.model_dump(),
            [tool.schema() for tool in self.task.tools],
            [(item.question, item.answer) for item in self.items],
        )


@lru_cache(maxsize=64)
def exam_for(config: RunConfig, family: str, variant: int, edition: int = 0) -> Exam:
    return Exam(config, family, variant, edition)


def exam_of(assignment: Assignment) -> Exam:
    return exam_for(assignment.config, assignment.family, assignment.variant, assignment.edition)
