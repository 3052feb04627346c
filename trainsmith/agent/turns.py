"""One turn of the agent: sample, store the tokens, then apply the tool calls."""

import structlog

from trainsmith.agent.briefing import opening_messages, verdict_message
from trainsmith.agent.tools import SCHEMAS, apply_reply
from trainsmith.agent.workspace import Workspace
from trainsmith.episodes import StoredEpisode
from trainsmith.errors import Interrupt
from trainsmith.exams import exam_for
from trainsmith.job import template_files
from trainsmith.policy import Policy
from trainsmith.records import AppliedTurn, Briefing, SampledTurn
from trainsmith.references import TurnEnd
from trainsmith.runs import Run
from trainsmith.sequences import Prompt

log = structlog.get_logger()


def take_turn(
    run: Run, episode: StoredEpisode, number: int, policy: Policy, interrupt: Interrupt
) -> TurnEnd:
    """Picks up from whatever an earlier attempt at this turn stored."""
    slots = episode.turn(number)
    applied = slots.applied.find()
    if applied is None:
        briefing = episode.briefing.find() or episode.briefing.commit(_briefing(run, episode))
        sampled = slots.sampled.find() or _sample(run, episode, number, policy, interrupt)
        if sampled is None:
            return "out_of_context"
        files = episode.turn(number - 1).applied.read().files if number else template_files()
        workspace = Workspace(files, run.config.agent)
        reply = policy.chat.parse(sampled.tokens)
        answers, submitted = apply_reply(reply, sampled.cut_off, workspace, briefing.baselines)
        text = policy.chat.text(sampled.tokens)
        applied = slots.applied.commit(
            AppliedTurn(text=text, replies=answers, files=workspace.files, submitted=submitted)
        )
    return "submitted" if applied.submitted else "continued"


def _briefing(run: Run, episode: StoredEpisode) -> Briefing:
    assignment = episode.assignment
    exam = exam_for(run.config, assignment.family, assignment.variant)
    messages = opening_messages(exam.task, assignment.variant, run.config)
    return Briefing(messages=messages, baselines=exam.baselines(run.store))


def _sample(
    run: Run, episode: StoredEpisode, number: int, policy: Policy, interrupt: Interrupt
) -> SampledTurn | None:
    """None if the context has no room for a reply."""
    history = episode.trajectory(number).tokens
    if number:
        before = episode.turn(number - 1)
        applied = before.applied.read()
        verdict = [verdict_message(before.verdict.read())] if applied.submitted else []
        told = policy.chat.continuation(history, applied.replies + verdict)
    else:
        told = policy.chat.prompt(episode.briefing.read().messages, SCHEMAS)
    limits, assignment = run.config.agent, episode.assignment
    room = limits.max_context_tokens - len(history) - len(told)
    if room < 1:
        return None
    max_tokens = min(room, limits.max_turn_tokens)
    prompt = Prompt(0, history + told, max_tokens, assignment.sampling_seed(number))
    log.info("turn_sampling", turn=number)
    reply = policy.sample(run.checkpoint(assignment.step), prompt, interrupt)
    return episode.turn(number).sampled.commit(
        SampledTurn(
            prompt=told, tokens=reply.tokens, logprobs=reply.logprobs, cut_off=reply.cut_off
        )
    )
