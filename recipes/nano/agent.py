"""The agent's warm start: generated episodes, answered by the real tools and the real probe."""

import random
import re
from collections.abc import Callable
from pathlib import Path

from recipes.nano import FAMILIES, VARIANTS
from recipes.nano.jobs import BASE_MODELS, draw_choices, draw_mistakes, write_job
from recipes.nano.pretrain import Conversation, Shape, Turn, pretrain
from recipes.nano.tokenizer import train_tokenizer
from trainsmith.config import RunConfig
from trainsmith.episode.agent.prompt import opening_messages, verdict_message
from trainsmith.episode.agent.tools import SCHEMAS, SUBMIT, apply_reply
from trainsmith.episode.agent.workspace import Workspace
from trainsmith.jobs.files import template_files
from trainsmith.jobs.probe import check_job
from trainsmith.models.tool_calls import ToolCall, parse_reply
from trainsmith.sandbox.folders import CONFIG, ENVIRONMENT
from trainsmith.sandbox.host import Sandbox
from trainsmith.settings import resolve
from trainsmith.tasks.loading import load_family
from trainsmith.types import JobFiles, Verdict
from trainsmith.utils.seeds import derive_seed

SHAPE = Shape(layers=2, width=96, steps=1800, batch=9)
PASSES = 2
TYPO_RATE = 0.06
BROKEN_CALL_RATE = 0.02

Probe = Callable[[str, str], Verdict]


def build(name: str, seed: int, out: Path) -> None:
    """Generate the episodes, train a tokenizer and the agent on them, and save both."""
    rng = random.Random(derive_seed(seed, name))
    with Sandbox() as sandbox:

        def probe(environment: str, config: str) -> Verdict:
            return check_job({ENVIRONMENT: environment, CONFIG: config}, sandbox=sandbox)

        episodes = [_episode(rng, probe) for _ in range(SHAPE.steps * SHAPE.batch // PASSES)]
    texts = (text for episode in episodes for text in episode.texts())
    tokenizer = train_tokenizer(texts, vocabulary=2048, context=2048)
    pretrain(episodes, tokenizer, SHAPE, seed, out / name)


class _Writer:
    """Writes the agent's turns, and records what the tools answer."""

    def __init__(self, rng: random.Random, family: str, variant: int) -> None:
        config = _varied_limits(rng)
        task = load_family(family).task(variant, "small")
        self.conversation = Conversation(SCHEMAS)
        self.told = opening_messages(task, variant, config)
        self.workspace = Workspace(template_files(), config.agent)
        self._baselines = {model: rng.uniform(0.2, 0.6) for model in BASE_MODELS}

    def say(self, text: str, learned: bool = True) -> None:
        self.conversation.turns.append(Turn(self.told, text, learned))
        self.told, _ = apply_reply(parse_reply(text), False, self.workspace, self._baselines)

    def call(self, name: str, learned: bool = True, **arguments: str) -> None:
        self.say(str(ToolCall(name, arguments)), learned)

    def submit(self, probe: Probe) -> bool:
        self.call(SUBMIT)
        verdict = probe(self.workspace.files[ENVIRONMENT], self.workspace.files[CONFIG])
        self.told = [verdict_message(verdict)]
        return verdict.valid


def _episode(rng: random.Random, probe: Probe) -> Conversation:
    family, variant = rng.choice(FAMILIES), rng.randrange(VARIANTS)
    writer, job = _Writer(rng, family, variant), write_job(family, variant, draw_choices(rng))
    if rng.random() < 0.1:
        writer.call("list_files")
    if rng.random() < 0.4:
        writer.call("get_baseline_scores")
    write = _write_with_typo if rng.random() < TYPO_RATE else _write_with_mistakes
    write(writer, job, rng, probe)
    return writer.conversation


def _write_with_mistakes(writer: _Writer, job: JobFiles, rng: random.Random, probe: Probe) -> None:
    """These mistakes are learned, so the agent makes them and corrects them when probed."""
    mistakes = draw_mistakes(job, rng)
    for path, content in job.items():
        for mistake in mistakes:
            if mistake.file == path:
                content = content.replace(mistake.right, mistake.wrong)
        if rng.random() < BROKEN_CALL_RATE:
            call = str(ToolCall("write_file", {"path": path, "content": content}))
            writer.say(call[: rng.randrange(20, len(call))], learned=False)
        writer.call("write_file", path=path, content=content)
    while mistakes:
        if writer.submit(probe):
            raise RuntimeError(f"the probe accepts a job with {mistakes}")
        # The probe cannot show a mistake in the reward while another stops the job from loading.
        hidden = [mistake for mistake in mistakes if mistake.file == ENVIRONMENT][:-1]
        for mistake in mistakes:
            if mistake not in hidden:
                writer.call("edit_file", path=mistake.file, old=mistake.wrong, new=mistake.right)
        mistakes = hidden
    writer.call(SUBMIT)


def _write_with_typo(writer: _Writer, job: JobFiles, rng: random.Random, probe: Probe) -> None:
    """A typo is context only. It stands for a sampling error, which a rewrite corrects."""
    broken = rng.choices((ENVIRONMENT, CONFIG), (3, 1))[0]
    for path, content in job.items():
        if path == broken:
            pieces = re.findall(r"\w+|\W", content)
            pieces[rng.randrange(len(pieces))] = rng.choice(pieces)
            content = "".join(pieces)
        writer.call("write_file", learned=path != broken, path=path, content=content)
    if not writer.submit(probe):
        writer.call("write_file", path=broken, content=job[broken])
        writer.call(SUBMIT)


def _varied_limits(rng: random.Random) -> RunConfig:
    """Vary the limits in the prompt, so that the agent still works when a user changes one."""
    choices = {
        "job.max_steps": (6, 8, 10, 30),
        "job.max_batch_size": (32, 128, 256),
        "job.max_seq_len": (192, 512, 1024),
        "job.max_turns": (6, 8, 16),
        "job.max_dataset_rows": (500, 5000, 100_000),
        "job.max_sampled_tokens": (5000, 20_000, 250_000),
        "agent.max_turns": (4, 6, 8, 20, 40),
        "agent.max_attempts": (1, 2, 5),
    }
    return resolve(
        {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.2}
    )
