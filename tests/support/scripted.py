"""A policy that says what a test tells it to, in the nano agent's real tokens."""

from trainsmith.models.loading import load_chat, load_tokenizer
from trainsmith.models.sequences import Completion
from trainsmith.models.tool_calls import ToolCall
from trainsmith.policy import Update
from trainsmith.runs.planning import assignments
from trainsmith.runs.records import Checkpoint

SUBMIT = str(ToolCall("submit_job", {}))


def call(name, **arguments):
    return str(ToolCall(name, arguments))


def write_and_submit(files):
    writes = (call("write_file", path=path, content=text) for path, text in files.items())
    return "".join(writes) + SUBMIT


class ScriptedPolicy:
    """`scripts` has a list of replies for each episode of a step. An exception is raised."""

    def __init__(self, config, scripts):
        self.chat, self._tokenizer = load_chat("nano-agent"), load_tokenizer("nano-agent")
        self._replies = {
            assignment.sampling_seed(turn): reply
            for step in range(config.steps)
            for assignment, script in zip(assignments(config, step), scripts, strict=True)
            for turn, reply in enumerate(script)
        }
        self.prompts, self.batches = [], []

    def mend(self, assignment, turn, reply):
        self._replies[assignment.sampling_seed(turn)] = reply

    def initialise(self, interrupt=None):
        return Checkpoint(state="0", sampler="0")

    def sample(self, checkpoint, prompt, interrupt):
        self.prompts.append(prompt)
        reply = self._replies.get(prompt.seed, "Nothing more.")
        if isinstance(reply, Exception):
            raise reply
        whole = [*self._tokenizer.encode(reply), self._tokenizer.eos_token_id]
        tokens = whole[: prompt.max_tokens]
        return Completion(tokens, [-0.5] * len(tokens), cut_off=tokens != whole)

    def keep(self, checkpoint, interrupt):
        pass

    def update(self, parent, batch, interrupt):
        self.batches.append(batch)
        name = str(len(self.batches))
        return Update(Checkpoint(state=name, sampler=name), 0.0)
