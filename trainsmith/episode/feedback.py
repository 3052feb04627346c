"""Between two rounds: tell the agent what came of its job.

All of it comes from the job's own training and from the dev items. Nothing here may read the hidden
or test items, or a figure made from them, such as `Training.overlap`.
"""

import json
from collections.abc import Iterable, Iterator, Sequence

from trainsmith.config import JobLimits, RunConfig
from trainsmith.episode.baselines import shown_baselines
from trainsmith.episode.breakdown import interval
from trainsmith.episode.rounds import is_used_up, limits_left, models_to_go_on_from, used_by
from trainsmith.runs.episodes import StoredEpisode, StoredRound
from trainsmith.runs.records import Breakdown, Feedback
from trainsmith.types import ScoredReply, Training
from trainsmith.utils.words import count, cut, number

_CURVE_POINTS, _LONGEST_TEXT, _MOST_CHARACTERS = 10, 400, 6000


def give_feedback(episode: StoredEpisode, round_number: int) -> bool:
    """Store the feedback on a finished round, and return whether another may follow."""
    if episode.assignment.rounds == 1:
        return False
    rounds = episode.rounds()[: round_number + 1]
    slot = episode.turn(episode.round(round_number).job.turn).feedback
    return not (slot.find() or slot.commit(_feedback(episode, rounds))).last


def _feedback(episode: StoredEpisode, rounds: list[StoredRound]) -> Feedback:
    config, played = episode.assignment.config, rounds[-1]
    training, agent = played.training.read(), config.agent
    left = limits_left(config.job, used_by(episode, len(rounds)))
    rounds_left, turns_left = agent.rounds - len(rounds), agent.max_turns - played.job.turn - 1
    lines = [f"Round {len(rounds)} of {agent.rounds}:", *_training_lines(training)]
    if dev := played.dev.find():
        low, high = interval(dev.score.score, dev.score.items)
        untrained = shown_baselines(episode)[played.job.base_model]
        lines.append(
            f"Dev score: {number(dev.score.score)} (95% interval {number(low)} to {number(high)}) "
            f"on {count(dev.score.items, 'item')}. Untrained: {number(untrained)}."
        )
        seen = max(each.training.read().dev_overlap for each in played.lineage())
        # With tools, a question that recurs by chance has other data behind it.
        if seen and not episode.assignment.task.tools:
            lines.append(f"Your training data has {seen} of the dev questions, which inflates it.")
        # Half of a small agent's context is left for its own turns, even if a character is a token.
        room = min(_MOST_CHARACTERS, agent.max_context_tokens // (2 * agent.rounds))
        lines += _breakdown_lines(dev.breakdown, room)
    if best := episode.best_round():
        lines += _best_lines(best)
    if last := not (rounds_left and turns_left) or is_used_up(left):
        lines.append("No round is left to play.")
    else:
        lines += _next_lines(config, rounds, left, rounds_left, turns_left)
    return Feedback(text="\n".join(lines), last=last)


def _training_lines(training: Training) -> Iterator[str]:
    if training.fault:
        yield f"The job failed in training: {training.fault}"
    if training.losses:
        tokens, rows = count(training.trained_tokens, "token"), count(training.rows_used, "row")
        yield f"[sft] trained on {tokens} of {rows}. Loss by step: {_curve(training.losses)}"
    if training.long_rows:
        yield f"It left out {count(training.long_rows, 'row')} that data.seq_len cannot hold."
    if training.curve:
        yield (
            f"RL sampled {training.sampled_tokens:,} tokens, and "
            f"{training.updates - len(training.losses)} of its {len(training.curve)} steps had "
            f"rewards that differed. Your reward by step: {_curve(training.curve)}"
        )
    if first := training.first_reward_error:
        yield f"The reward failed {count(training.reward_errors, 'time')}, first with: {first}"


def _curve(values: Sequence[float | None]) -> str:
    """A long curve is given as the means of equal runs of steps."""
    size = -(-len(values) // _CURVE_POINTS)
    runs = (
        [v for v in values[at : at + size] if v is not None] for at in range(0, len(values), size)
    )
    # Scaled first, since a sum of huge finite rewards can overflow.
    means = (f"{sum(v / len(run) for v in run):.3g}" if run else "-" for run in runs)
    return " ".join(means) + (f" (means of {size} steps)" if size > 1 else "")


def _breakdown_lines(breakdown: Breakdown, room: int) -> Iterator[str]:
    labels = (f"{each.label} {each.score:.2f} of {each.rows}" for each in breakdown.labels)
    if shown := _as_many_as_fit(labels, room // 4):
        yield f"By label, the weakest first: {', '.join(shown)}"
    room -= sum(map(len, shown))
    if shown := _as_many_as_fit(map(_wrong_line, breakdown.wrong), room):
        yield f"Wrong replies, {len(shown)} of {len(breakdown.wrong)}:"
        yield from shown


def _wrong_line(wrong: ScoredReply) -> str:
    """As JSON, so that nothing that the trained model wrote can pass for a line of ours."""
    fields = {
        "question": cut(wrong.question, _LONGEST_TEXT),
        **({"calls": [cut(call, _LONGEST_TEXT) for call in wrong.calls]} if wrong.calls else {}),
        "cut-off reply" if wrong.cut_off else "reply": cut(wrong.reply, _LONGEST_TEXT),
        "answer": cut(wrong.answer, _LONGEST_TEXT),
    }
    return json.dumps(fields, ensure_ascii=False)


def _as_many_as_fit(texts: Iterable[str], room: int) -> list[str]:
    kept = []
    for text in texts:
        if len(text) <= room:
            kept.append(text)
            room -= len(text)
    return kept


def _best_lines(best: StoredRound) -> Iterator[str]:
    if dev := best.dev.find():
        yield f"The best model so far is {best.name}, with {number(dev.score.score)}."


def _next_lines(
    config: RunConfig, rounds: list[StoredRound], left: JobLimits, rounds_left: int, turns_left: int
) -> Iterator[str]:
    budget = [count(rounds_left, "round"), count(turns_left, "turn")]
    budget.append(count(left.max_sampled_tokens, "sampled token"))
    budget.append(count(left.trained_tokens, "trained token"))
    budget += [f"{left.max_seconds:.0f} seconds"] if left.max_seconds else []
    yield f"Left: {', '.join(budget)}."
    if names := " or ".join(f'"{name}"' for name in models_to_go_on_from(rounds)):
        yield f"To train a model further, set model.name to {names}."
    stop = "call finish" if config.agent.policy == "mcp" else "reply with no call"
    yield f"Change the job and call submit_job, or {stop} to stop."
