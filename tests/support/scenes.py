"""One scripted conversation, and the prompts that the eval and the built-in engine make of it."""

import json
from dataclasses import dataclass
from difflib import unified_diff
from types import SimpleNamespace
from unittest.mock import patch

from trainsmith import Item
from trainsmith.engine import TrainRequest
from trainsmith.episode.eval_sets import evaluate
from trainsmith.errors import never_interrupt
from trainsmith.models.decoding import Decoder
from trainsmith.models.loading import load_chat, load_tokenizer
from trainsmith.models.sequences import Completion
from trainsmith.settings import resolve

QUESTION, RESULT = "Go to Köln.", "Done: 62"
ENVIRONMENT = """
import verifiers as vf
from datasets import Dataset
{source}

def load_environment():
    rows = Dataset.from_list([dict(question={question!r}, answer="62")])
    rubric = vf.Rubric(funcs=[lambda answer: 1.0])
    return vf.ToolEnv(dataset=rows, tools=[{names}], rubric=rubric, max_turns=4)
"""
CONFIG = """
[prime_rl]
model.name = {model}
max_steps = 1
seq_len = 4096
orchestrator.batch_size = 2
orchestrator.group_size = 2
orchestrator.train.sampling.max_completion_tokens = 400
"""


def call(name, arguments):
    body = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{body}\n</tool_call>"


@dataclass
class Scene:
    """The model gives `replies` in turn. `source` defines `tools` as a job would."""

    model: str
    tools: list
    source: str
    replies: list

    @property
    def config(self):
        limits = {"job.base_models": [self.model], "job.max_seq_len": 4096}
        return resolve({"seed": 0, "eval.max_context_tokens": 4096, **limits})

    @property
    def files(self):
        names = ", ".join(tool.name for tool in self.tools)
        return {
            "environment.py": ENVIRONMENT.format(
                source=self.source, question=QUESTION, names=names
            ),
            "config.toml": CONFIG.format(model=json.dumps(self.model)),
        }

    def in_the_eval(self, item=None):
        task = SimpleNamespace(
            tools=self.tools, max_calls=3, call=lambda *_: RESULT, score=lambda *_: 1
        )
        items, seen = [item or Item(QUESTION, "62")], []
        evaluate(task, items, load_chat(self.model), self._player(seen), self.config.eval, 0)
        return seen

    def in_training(self, engine, weights, files=None):
        request, seen = TrainRequest.of(self.config, files or self.files, 0), []
        with patch.object(Decoder, "generate", staticmethod(self._player(seen))):
            training = engine.train(request, weights, lambda _: None, never_interrupt)
        assert training.fault.cause == "no_learning_signal", training.fault
        return seen

    def assert_same(self, found, expected):
        decode = load_tokenizer(self.model).decode
        lines = ("\n".join(map(decode, prompts)).splitlines() for prompts in (found, expected))
        assert found == expected, "\n".join(unified_diff(*lines, n=0))

    def _player(self, seen):
        def generate(prompts):
            reply = load_tokenizer(self.model).encode(self.replies[len(seen)])
            seen.append(prompts[0].tokens)
            return [Completion(reply, [0.0] * len(reply), False) for _ in prompts]

        return generate
