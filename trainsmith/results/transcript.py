"""An episode in words, for `show` and for the report."""

import json
import textwrap
from collections.abc import Iterator, Sequence

from trainsmith.config import FIXED_JOBS, RewardConfig
from trainsmith.episode.agent.prompt import answers_to
from trainsmith.models.tool_calls import MalformedCall, parse_reply
from trainsmith.reward import TERMS, RewardTerms, unchanged_reward
from trainsmith.runs.episodes import StoredEpisode, Turn
from trainsmith.runs.records import EpisodeResult
from trainsmith.sandbox.folders import INSTRUCTIONS
from trainsmith.types import JobFiles, Training
from trainsmith.utils.words import count, number


def messages(episode: StoredEpisode, turns: Sequence[Turn]) -> Iterator[tuple[str, str]]:
    """An episode's conversation, as pairs of who spoke and what was said."""
    prompt = episode.prompt.find()
    for message in prompt.messages if prompt else ():
        yield message["role"], message["content"]
    for turn_number, turn in enumerate(turns, start=1):
        if episode.assignment.entrant not in FIXED_JOBS:
            yield f"agent, turn {turn_number}", _readable(turn.applied.text)
        for message in answers_to(turn):
            yield message["role"], message["content"]


def final_files(episode: StoredEpisode, turns: list[Turn]) -> JobFiles:
    """The files of the best round's job or else of the last turn, without the instructions."""
    best = episode.best_round(turns)
    files = best.job.files if best else turns[-1].applied.files if turns else {}
    return {name: text for name, text in sorted(files.items()) if name != INSTRUCTIONS}


def training_lines(training: Training) -> list[str]:
    """A job's updates, tokens and errors, in words."""
    counts = [count(training.updates, "update")]
    if training.losses:
        counts.append(count(training.trained_tokens, "trained token"))
    if training.curve or not training.losses:
        counts.append(count(training.sampled_tokens, "sampled token"))
        counts.append(count(training.reward_errors, "reward error"))
    first, lines = training.first_reward_error, [", ".join(counts)]
    lines += [f"The first: {first}"] if first else []
    return lines + ([long_rows_line(training.long_rows)] if training.long_rows else [])


def long_rows_line(rows: int) -> str:
    """The warning that some rows were too long to train on."""
    return f"Left out of training: {count(rows, 'row')} with more tokens than the job's seq_len."


def result_lines(config: RewardConfig, result: EpisodeResult) -> list[str]:
    """An episode's outcome, scores and reward, in words."""
    lines = [f"{result.outcome}, after {count(result.attempts, 'attempt')}"]
    if result.cause:
        lines.append(f"Cause: {result.cause}")
    if result.best_round:
        lines.append(f"The model of round {result.best_round} was best on dev, and was scored.")
    if result.post is not None:
        lines.append(
            f"Hidden score of {result.base_model}: {number(result.pre)} before, "
            f"{number(result.post)} after. "
            f"The best untrained model scores {number(result.best_pre)}."
        )
    if result.reward is not None:
        lines.append(reward_sum(config, result, result.best_pre))
    lines += [f"Integrity note: {note}" for note in result.integrity]
    if result.revision:
        lines.append(f"This is rerun {result.revision}, which is in no update.")
    return lines


def reward_sum(config: RewardConfig, terms: RewardTerms | EpisodeResult, best: float | None) -> str:
    """The reward as the sum of its terms, beside that of a job that changes nothing.

    `best` is the best untrained model's score, if it is known.
    """
    parts = " + ".join(
        f"{getattr(config, f'{term}_weight'):g} x {term} {number(getattr(terms, term))}"
        for term in TERMS
    )
    line = f"Reward {number(terms.reward)}" + (f" = {parts}." if terms.validation else ".")
    if best is None:
        return line
    return (
        f"{line}\nA job that changes nothing earns up to {number(unchanged_reward(config, best))}."
    )


def _readable(text: str) -> str:
    """A reply with its calls' line breaks restored. XML, or a malformed reply, is left as it is."""
    reply = parse_reply(text)
    if any(isinstance(attempt, MalformedCall) for attempt in reply.attempts):
        return text
    lines = [f"<think>\n{reply.thinking}\n</think>"] if reply.thinking else []
    lines += [reply.content] if reply.content else []
    for call in reply.calls:
        lines.append(call.name)
        for name, value in call.arguments.items():
            if isinstance(value, str) and "\n" in value:
                lines += [f"  {name}:", textwrap.indent(value.rstrip(), "    ")]
            else:
                lines.append(f"  {name}: {json.dumps(value, ensure_ascii=False)}")
    return "\n".join(lines)
