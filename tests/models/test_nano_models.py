import json
import random
from collections import defaultdict
from dataclasses import replace
from statistics import fmean

import pytest
from transformers import AutoTokenizer

from recipes.nano import FAMILIES, agent, base_models
from recipes.nano.jobs import MISTAKES, Choices, write_job
from trainsmith import check_job
from trainsmith.models.loading import BUNDLED, fingerprint, load_chat, locate


def test_all_of_them_fit_in_ten_megabytes():
    folders = sorted(path.parent for path in BUNDLED.glob("*/model.safetensors"))
    assert [f.name for f in folders] == ["nano-agent", "nano-large", "nano-small"]
    assert sum(path.stat().st_size for folder in folders for path in folder.iterdir()) < 10e6


@pytest.mark.parametrize("family", FAMILIES)
def test_no_token_holds_a_whole_line_of_a_job(family):
    tokenizer = AutoTokenizer.from_pretrained(locate("nano-agent"))
    vocabulary = [tokenizer.decode([token]) for token in range(len(tokenizer))]
    for text in write_job(family, 0, Choices()).values():
        for line in filter(None, map(str.strip, text.splitlines())):
            written = json.dumps(line)[1:-1]
            assert not [token for token in vocabulary if written in token]


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda mistake: mistake.wrong)
def test_each_mistake_that_the_agent_was_taught_fails_the_probe(sandbox, mistake):
    files = write_job("ledger", 3, Choices())
    assert check_job(files, sandbox=sandbox).valid
    files[mistake.file] = files[mistake.file].replace(mistake.right, mistake.wrong)
    assert [problem.file for problem in check_job(files, sandbox=sandbox).problems] == [
        mistake.file
    ]


def test_appending_a_turn_gives_the_tokens_of_rendering_it_all():
    chat = load_chat("nano-large")
    question, result = {"role": "user", "content": "Take 4."}, {"role": "tool", "content": "7"}
    tokenizer = AutoTokenizer.from_pretrained(locate("nano-large"))
    reply = [*tokenizer.encode("Well"), tokenizer.eos_token_id]
    appended = chat.prompt([question], []) + reply + chat.continuation(reply, [result])
    assert appended == chat.prompt([question, {"role": "assistant", "content": "Well"}, result], [])


@pytest.mark.slow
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


def test_the_warm_start_has_the_same_mix_of_jobs_for_the_held_out_family(monkeypatch):
    drawn = defaultdict(list)

    def noting(family, variant, choices):
        drawn[family].append(choices)
        return write_job(family, variant, choices)

    monkeypatch.setattr(agent, "write_job", noting)
    monkeypatch.setattr(agent, "_write_with_mistakes", lambda *_: None)
    monkeypatch.setattr(agent, "_write_with_typo", lambda *_: None)
    rng = random.Random(0)
    for _ in range(3000):
        agent._episode(rng, None)
    assert set(drawn) == set(FAMILIES)
    sound = Choices()
    for jobs in drawn.values():
        good = fmean(replace(job, base_model=sound.base_model, steps="4") == sound for job in jobs)
        large = fmean(job.base_model == sound.base_model for job in jobs)
        assert (good, large) == pytest.approx((0.18, 0.5), abs=0.06)
