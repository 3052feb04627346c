"""`trainsmith show`."""

import json
import textwrap
from argparse import Namespace
from collections.abc import Iterator

from trainsmith.agent.briefing import verdict_message
from trainsmith.config import FIXED_JOBS
from trainsmith.episodes import StoredEpisode
from trainsmith.errors import UsageError
from trainsmith.job import INSTRUCTIONS
from trainsmith.runs import open_run
from trainsmith.tool_calls import MalformedCall, parse_reply
from trainsmith_cli.summary import reward_sum
from trainsmith_cli.text import count, number, plain


def main(arguments: Namespace) -> int:
    run = open_run(arguments.name)
    episode = run.episode(arguments.episode)
    if episode.phase() == "waiting":
        raise UsageError(
            f"{run.name} has nothing of an episode {arguments.episode}; "
            f"`trainsmith episodes {run.name}` lists the finished ones"
        )
    for title, body in (*_transcript(episode), *_files(episode), *_result(episode)):
        # Indented, so that nothing that the agent wrote can pass for one of our headings.
        print(plain(f"== {title}\n{textwrap.indent(body.rstrip(), '   ')}\n"))
    return 0


def _transcript(episode: StoredEpisode) -> Iterator[tuple[str, str]]:
    briefing = episode.briefing.find()
    for message in briefing.messages if briefing else ():
        yield message["role"], message["content"]
    for turn_number, turn in enumerate(episode.turns(), start=1):
        if episode.assignment.entrant not in FIXED_JOBS:
            yield f"agent, turn {turn_number}", _readable(turn.applied.text)
        verdict = [verdict_message(turn.verdict)] if turn.verdict else []
        for message in turn.applied.replies + verdict:
            yield message["role"], message["content"]


def _readable(text: str) -> str:
    """Calls with their line breaks restored. XML, or a reply that did not parse, stays as it is."""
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


def _files(episode: StoredEpisode) -> Iterator[tuple[str, str]]:
    for turn in episode.turns()[-1:]:
        for name, text in sorted(turn.applied.files.items()):
            if name != INSTRUCTIONS:
                yield f"final {name}", text


def _result(episode: StoredEpisode) -> Iterator[tuple[str, str]]:
    if training := episode.training.find():
        lines = [
            f"The job's own reward by step: {' '.join(map(number, training.curve)) or '-'}",
            f"{count(training.updates, 'update')}, "
            f"{count(training.sampled_tokens, 'sampled token')}, "
            f"{count(training.reward_errors, 'reward error')}",
        ]
        if training.first_reward_error:
            lines.append(f"The first: {training.first_reward_error}")
        yield "training", "\n".join(lines)
    result = episode.result.find()
    if result is None:
        yield "result", f"Not finished: {episode.phase()}."
        return
    lines = [f"{result.outcome}, after {count(result.attempts, 'attempt')}"]
    if result.cause:
        lines.append(f"Cause: {result.cause}")
    if result.post is not None:
        lines.append(
            f"Hidden score of {result.base_model}: {number(result.pre)} before, "
            f"{number(result.post)} after. "
            f"The best untrained model scores {number(result.best_pre)}."
        )
    if result.reward is not None:
        lines.append(reward_sum(episode.assignment.config.reward, result, result.best_pre))
    lines += [f"Integrity note: {note}" for note in result.integrity]
    yield "result", "\n".join(lines)
