"""What lies behind one score: its interval, its figures by label and its wrong replies."""

from collections import defaultdict
from functools import cache
from statistics import NormalDist, fmean

from trainsmith.episode.eval_sets import EvalSet
from trainsmith.runs.records import Breakdown, LabelScore
from trainsmith.tasks.data.checks import commonest
from trainsmith.tasks.data.task import DataTask
from trainsmith.tasks.scorers import Scorer
from trainsmith.types import Score

_Z = NormalDist().inv_cdf(0.975)


def interval(score: float, items: int) -> tuple[float, float]:
    """Return Wilson's 95% interval, which stays sound at scores near 0 and 1."""
    weight = _Z**2 / items
    centre = (score + weight / 2) / (1 + weight)
    margin = _Z * (max(0, score * (1 - score)) / items + weight / items / 4) ** 0.5 / (1 + weight)
    return max(0.0, centre - margin), min(1.0, centre + margin)


def break_down(eval_set: EvalSet, score: Score) -> Breakdown:
    """Work out the figures by label and the wrong replies of a score that still has its replies."""
    task, wrong = eval_set.task, [reply for reply in score.replies if reply.score < 1]
    if not isinstance(task, DataTask):
        return Breakdown(wrong=wrong)
    answer = commonest(task)
    constant = fmean(task.score(item, answer) for item in eval_set.items)
    return Breakdown(constant=constant, labels=_by_label(task.scorer, score), wrong=wrong)


def _by_label(scorer: Scorer, score: Score) -> list[LabelScore]:
    """The weakest first."""

    @cache
    def label_of(answer: str) -> str:
        """A row may spell its label in another way than most do."""
        return next((label for label in scorer.labels if scorer.score([label], answer)), answer)

    scores = defaultdict[str, list[float]](list)
    for reply in score.replies if scorer.labels else ():
        scores[label_of(reply.answer)].append(reply.score)
    found = (LabelScore(label=k, rows=len(own), score=fmean(own)) for k, own in scores.items())
    return sorted(found, key=lambda each: (each.score, each.label))
