import json
import random
from dataclasses import replace

import pytest
from transformers import AutoTokenizer

from recipes.nano import agent, base_models
from recipes.nano.jobs import SLIPS, draw_job
from trainsmith import check_job, load_family
from trainsmith.models import BUNDLED, fingerprint, load_chat, locate


def test_all_three_fit_in_ten_megabytes():
    folders = sorted(path.parent for path in BUNDLED.glob("*/model.safetensors"))
    assert [folder.name for folder in folders] == ["nano-agent", "nano-large", "nano-small"]
    assert sum(path.stat().st_size for folder in folders for path in folder.iterdir()) < 10e6


@pytest.mark.parametrize("family", agent.FAMILIES)
def test_no_token_holds_a_whole_line_of_a_job(family):
    tokenizer = AutoTokenizer.from_pretrained(locate("nano-agent"))
    vocabulary = [tokenizer.decode([token]) for token in range(len(tokenizer))]
    for text in draw_job(load_family(family).task(0, "small"), random.Random(0)).values():
        for line in filter(None, map(str.strip, text.splitlines())):
            written = json.dumps(line)[1:-1]
            assert not [token for token in vocabulary if written in token]


@pytest.mark.parametrize("slip", SLIPS, ids=lambda slip: slip.wrong)
def test_each_slip_that_the_agent_was_taught_fails_the_probe(sandbox, slip):
    task = load_family("multi_hop").task(3, "small")
    jobs = (draw_job(task, random.Random(seed)) for seed in range(20))
    files = next(files for files in jobs if slip.right in files[slip.file])
    assert check_job(files, sandbox=sandbox).valid
    files[slip.file] = files[slip.file].replace(slip.right, slip.wrong)
    assert [problem.file for problem in check_job(files, sandbox=sandbox).problems] == [slip.file]


def test_appending_a_turn_gives_the_tokens_of_rendering_it_all():
    chat = load_chat("nano-large")
    question, result = {"role": "user", "content": "Take 4."}, {"role": "tool", "content": "7"}
    tokenizer = AutoTokenizer.from_pretrained(locate("nano-large"))
    reply = [*tokenizer.encode("Well"), tokenizer.eos_token_id]
    appended = chat.prompt([question], []) + reply + chat.continuation(reply, [result])
    assert appended == chat.prompt([question, {"role": "assistant", "content": "Well"}, result], [])


def test_the_recipe_follows_its_seed(tmp_path, monkeypatch):
    shape = replace(agent.SHAPE, steps=2, batch=4)
    monkeypatch.setattr(agent, "SHAPE", shape)
    monkeypatch.setitem(base_models.MODELS, "nano-small", (shape, 0.3))

    def built(recipe, name, seed, folder):
        recipe.build(name, seed, tmp_path / folder)
        return fingerprint(str(tmp_path / folder / name))

    first, again, other = (
        built(base_models, "nano-small", *at) for at in ((0, "a"), (0, "b"), (1, "c"))
    )
    assert first == again != other
    assert built(agent, "nano-agent", 0, "a") == built(agent, "nano-agent", 0, "b")
