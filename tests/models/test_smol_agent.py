"""The bundled agent of the `smol` preset, on a task that its warm-up never saw."""

from pathlib import Path

import pytest

from tests.support.steps import Stepper
from trainsmith import check_job, export_adapter
from trainsmith.episode.agent.prompt import opening_files, opening_messages
from trainsmith.episode.agent.tools import SCHEMAS, apply_reply
from trainsmith.episode.agent.workspace import Workspace
from trainsmith.models.decoding import Decoder
from trainsmith.models.loading import load_model
from trainsmith.models.sequences import Prompt
from trainsmith.policy.formats import agent_chat
from trainsmith.settings import resolve
from trainsmith.tasks.copies import pin
from trainsmith.tasks.loading import data_task

QUESTIONS = Path(__file__).parents[2] / "docs/examples/bikes/train.csv"


def bikes(folder):
    (family := folder / "bikes.toml").write_text(
        f'description = "Name the topic."\nquestions = "{QUESTIONS}"'
    )
    return pin(str(family))


@pytest.mark.slow
def test_it_submits_valid_jobs_that_differ(tmp_path):
    config, task = resolve({"preset": "smol"}), data_task(bikes(tmp_path))
    agent, chat = config.agent, agent_chat(config.agent)
    opening = chat.prompt(opening_messages(task, 0, config), SCHEMAS)
    decoder = Decoder(load_model(agent.model), chat.stop_tokens, agent.temperature)
    valid = []
    for reply in decoder.generate([Prompt(n, opening, agent.max_turn_tokens, n) for n in range(8)]):
        workspace = Workspace(opening_files(task, config), agent)
        _, submitted = apply_reply(chat.parse(reply.tokens), reply.cut_off, workspace, {})
        if submitted and check_job(workspace.files, config, task).valid:
            valid.append(workspace.files["config.toml"])
    assert len(valid) >= 6 and len(set(valid)) >= 3


@pytest.mark.slow
def test_its_exported_adapter_can_be_merged_into_the_base_beside_it(home, tmp_path):
    settings = {"preset": "smol", "tasks.families": [bikes(tmp_path)]}
    folder = export_adapter(Stepper(home, settings=settings).run, tmp_path / "agent")
    base = load_model(str(folder / "base"))
    output, embedding = base.get_output_embeddings().weight, base.get_input_embeddings().weight
    assert output is not embedding and output.equal(embedding)
