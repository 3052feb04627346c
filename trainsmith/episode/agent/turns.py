"""Stop 1 of an episode: a turn of the agent. It samples, stores that, and runs the tool calls.

A hosted policy charges the turn as it samples, through trainsmith/billing/budget.py.
"""

from dataclasses import dataclass
from typing import Protocol

import structlog

from trainsmith.config import FIXED_JOBS
from trainsmith.episode.agent.messages import read_message
from trainsmith.episode.agent.prompt import answers_to, opening_files, opening_messages
from trainsmith.episode.agent.sizing import with_size
from trainsmith.episode.agent.tools import BASELINES, SCHEMAS, apply_reply, calls_line
from trainsmith.episode.agent.workspace import Workspace
from trainsmith.episode.baselines import shown_baselines
from trainsmith.episode.eval_sets import dev_set_of, eval_set_of
from trainsmith.episode.fixed_jobs import fixed_job
from trainsmith.errors import Interrupt
from trainsmith.jobs.task_files import task_files
from trainsmith.models.sequences import Prompt
from trainsmith.models.tool_calls import Reply
from trainsmith.policy import Policy
from trainsmith.runs.episodes import StoredEpisode
from trainsmith.runs.messages import NoTurn, TurnEnd
from trainsmith.runs.records import AppliedTurn, Marker, OpeningPrompt, SampledTurn
from trainsmith.runs.run import Run

log = structlog.get_logger()


class Agent(Protocol):
    """Where turns come from: a policy's tokens, or the messages of an endpoint or an MCP client."""

    def sample(
        self, run: Run, episode: StoredEpisode, number: int, interrupt: Interrupt
    ) -> SampledTurn | NoTurn:
        """Sample the next turn, or say why there is none."""

    def read(self, turn: SampledTurn) -> tuple[Reply, str]:
        """Return a turn's tool calls, and its text for the transcript."""


def take_turn(
    run: Run, episode: StoredEpisode, number: int, agent: Agent, interrupt: Interrupt
) -> TurnEnd:
    """Take one turn, going on from whatever an earlier attempt at it stored."""
    slots = episode.turn(number)
    applied = slots.applied.find()
    if applied is None:
        if episode.prompt.find() is None:
            episode.prompt.commit(_opening_prompt(run, episode))
        if episode.assignment.entrant in FIXED_JOBS:
            return _hand_in_fixed_job(episode, number)
        sampled = slots.sampled.find()
        if sampled is None:
            log.info("turn_sampling", turn=number)
            drawn = agent.sample(run, episode, number, interrupt)
            if isinstance(drawn, str):
                return drawn
            sampled = slots.sampled.commit(drawn)
        task, config = eval_set_of(episode.assignment).task, run.config
        last = episode.turn(number - 1).applied.read() if number else None
        files = last.files if last else opening_files(task, config)
        workspace = Workspace(files, config.agent, task_files(task, config.job))
        reply, text = agent.read(sampled)
        asks = any(call.name == BASELINES for call in reply.calls)
        shown = shown_baselines(episode) if asks else {}
        answers, submitted = apply_reply(reply, sampled.cut_off, workspace, shown)
        if episode.assignment.rounds > 1 and (submitted or workspace.files != files):
            answers, submitted = with_size(episode, workspace.files, answers, submitted)
        stopped = not (reply.attempts or sampled.cut_off) and episode.round(0).is_finished()
        applied = slots.applied.commit(
            AppliedTurn(
                text=text,
                replies=[] if stopped else answers,
                files=workspace.files,
                submitted=submitted,
                calls=calls_line(reply),
                stopped=stopped,
            )
        )
    return "submitted" if applied.submitted else "stopped" if applied.stopped else "continued"


def _hand_in_fixed_job(episode: StoredEpisode, number: int) -> TurnEnd:
    """No agent takes part, so nobody is there to fix a job that the probe refused."""
    if number:
        return "out_of_context"
    files = fixed_job(episode.assignment, lambda: shown_baselines(episode))
    episode.turn(0).applied.commit(AppliedTurn(text="", replies=[], files=files, submitted=True))
    return "submitted"


def _opening_prompt(run: Run, episode: StoredEpisode) -> OpeningPrompt:
    assignment = episode.assignment
    dev_items = dev_set_of(assignment).items if assignment.rounds > 1 else []
    task = eval_set_of(assignment).task
    messages = opening_messages(task, assignment.variant, run.config, dev_items)
    return OpeningPrompt(messages=messages, baselines={})


@dataclass(frozen=True)
class TokenAgent:
    """An `Agent` that samples tokens from a policy, so that the policy can train on them."""

    policy: Policy

    def sample(
        self, run: Run, episode: StoredEpisode, number: int, interrupt: Interrupt
    ) -> SampledTurn | NoTurn:
        """Append the last turn's answers to the episode's tokens, and sample a reply."""
        chat, history = self.policy.chat, episode.trajectory(number).tokens
        if number:
            told = chat.continuation(history, answers_to(episode.turn(number - 1).read()))
        else:
            told = chat.prompt(episode.prompt.read().messages, SCHEMAS)
        max_tokens = run.config.agent.room_for_reply(len(history) + len(told))
        if not max_tokens:
            return "out_of_context"
        assignment = episode.assignment
        prompt = Prompt(0, history + told, max_tokens, assignment.sampling_seed(number))
        reply = self.policy.sample(run.player(assignment), prompt, interrupt)
        return SampledTurn(
            prompt=told,
            tokens=reply.tokens,
            logprobs=reply.logprobs,
            cut_off=reply.cut_off,
            cached_tokens=reply.cached_tokens,
        )

    def read(self, turn: SampledTurn) -> tuple[Reply, str]:
        """Parse the sampled tokens with the policy's chat format."""
        return self.policy.chat.parse(turn.tokens), self.policy.chat.text(turn.tokens)


class McpAgent:
    """An `Agent` whose turns `trainsmith mcp` stores for it, one for each call of its client."""

    def sample(
        self, run: Run, episode: StoredEpisode, number: int, interrupt: Interrupt
    ) -> SampledTurn | NoTurn:
        """Let the client know that the episode is ready for this turn."""
        episode.turn(number).asked.claim(Marker())
        return "waiting"

    def read(self, turn: SampledTurn) -> tuple[Reply, str]:
        """Return the turn's tool call, and its text for the transcript."""
        return read_message(turn.message or {})
