"""What an agent and the eval get of a data task."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from trainsmith import check_job, open_run
from trainsmith.episode.agent.prompt import opening_files, task_spec
from trainsmith.episode.agent.workspace import Workspace
from trainsmith.episode.breakdown import break_down, interval
from trainsmith.episode.eval_sets import DEV, FRESH, eval_set_for
from trainsmith.episode.fixed_jobs import sound_job
from trainsmith.errors import UsageError
from trainsmith.jobs.environment import ModelReply, open_environment
from trainsmith.jobs.files import template_files
from trainsmith.jobs.sft_data import as_trajectory, read_rows
from trainsmith.jobs.task_files import task_files, with_task_files
from trainsmith.loop.setup import create_or_resume
from trainsmith.models.loading import load_chat
from trainsmith.models.sequences import Completion
from trainsmith.settings import resolve
from trainsmith.tasks.copies import pin
from trainsmith.tasks.loading import data_task, make_task
from trainsmith_cli.main import main

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[1] / "docs/examples/bikes"
CONFIG = resolve({"seed": 0, "job.max_trained_tokens": 2000})


@pytest.fixture
def family(tmp_path):
    def written(*more):
        files = f'questions = "{EXAMPLE}/train.csv"', f'test = "{EXAMPLE}/test.csv"'
        (path := tmp_path / "bikes.toml").write_text(
            "\n".join(('description = "Name the topic."', *files, *more))
        )
        return pin(str(path))

    return written


def test_the_workspace_starts_as_a_valid_job_and_only_on_a_data_task(family):
    task = data_task(family())
    assert check_job(opening_files(task, CONFIG), CONFIG, task).lines() == []
    assert opening_files(make_task("ledger", 0, "small"), CONFIG) == template_files()
    assert opening_files(data_task(family("share_rows = false")), CONFIG) == template_files()


def test_the_agent_can_page_through_the_training_rows_and_no_others(family):
    task = data_task(family())
    workspace = Workspace(opening_files(task, CONFIG), CONFIG.agent, task_files(task, CONFIG.job))
    pages = int(workspace.read_file("task/train.jsonl").rpartition(" ")[2].rstrip(")"))
    text = [workspace.read_file("task/train.jsonl", page + 1) for page in range(pages)]
    rows = [json.loads(line) for page in text for line in page.splitlines()[:-1]]
    assert pages > 1
    assert [row["messages"][0]["content"] for row in rows] == [
        item.question for item in task.splits.train
    ]
    seen = task_spec(task, 0, CONFIG) + "".join(task_files(task, CONFIG.job).values())
    assert task.scorer.rule in seen and "Labels: account, billing" in seen
    held_back = (*task.splits.dev, *task.splits.hidden, *task.splits.test)
    assert not [item for item in held_back if item.question in seen]
    with pytest.raises(ValueError, match="belongs to the task"):
        workspace.write_file("task/train.jsonl", "")
    with pytest.raises(ValueError, match=f"pages are 1 to {pages}"):
        workspace.read_file("task/train.jsonl", pages + 1)


def test_a_job_can_use_the_evals_scorer_as_its_reward(family, sandbox):
    task = data_task(family())
    instructions = template_files()["INSTRUCTIONS.md"]
    code = instructions.partition("from task import scorer")[2].partition("```")[0]
    files = {"environment.py": f"import verifiers as vf\nfrom task import scorer{code}"}
    files = with_task_files(files, task, CONFIG.job)
    right = task.splits.train[0].answer
    replies = [right, f"It is {right.upper()}.", f"not {right}", "something else"]
    with open_environment(sandbox, files, CONFIG.sandbox, seed=0, max_rows=1000) as environment:
        requests = environment.start([0], len(replies))
        environment.answer(
            [ModelReply(each.rollout, content=replies[each.rollout]) for each in requests]
        )
        assert [result.reward for result in environment.results] == [1, 1, 0, 0]


def study(kind, family, *entrants):
    return {
        "seed": 0,
        "study.kind": kind,
        "study.entrants": entrants,
        "agent.train": False,
        "tasks.per_step": 1,
        "tasks.group_size": 2,
        "tasks.families": [family],
    }


def test_hidden_rows_give_only_rewards_and_test_rows_only_the_quoted_figure(family):
    name = family()
    splits, teach = data_task(name).splits, resolve(study("teach", name, "sft"))
    assert eval_set_for(CONFIG, name, 0).items == splits.hidden
    assert (
        eval_set_for(CONFIG, name, 0, DEV).items == eval_set_for(teach, name, 0).items == splits.dev
    )
    assert (
        eval_set_for(resolve(study("eval", name, "sft", "sound")), name, 0, 3).items == splits.dev
    )
    assert eval_set_for(teach, name, 0, FRESH).items == splits.test


def test_with_no_test_file_an_agent_is_not_quoted_on_the_rows_that_rewarded_it(tmp_path):
    listing = tmp_path / "bikes.toml"
    listing.write_text(f'description = "Name the topic."\nquestions = "{EXAMPLE}/train.csv"')
    splits = data_task(name := pin(str(listing))).splits

    def chosen_and_quoted(entrant):
        config = resolve(study("teach", name, entrant))
        return [eval_set_for(config, name, 0, edition).items for edition in (0, FRESH)]

    assert eval_set_for(CONFIG, name, 0).items == splits.hidden
    assert chosen_and_quoted("pilot@3") == [splits.hidden, splits.dev]
    assert chosen_and_quoted("sft") == [splits.dev, splits.hidden]


def test_rows_that_are_not_shared_reach_no_sft_job(family, home):
    name = family("share_rows = false")
    assert create_or_resume(home.store, {"tasks.families": [name]}, "a").references() == []
    with pytest.raises(UsageError, match="the sft job has no rows"):
        create_or_resume(home.store, study("teach", name, "sft"), "b")


def test_the_sound_job_copies_no_rows_that_it_can_read(family):
    eval_set = eval_set_for(CONFIG, family(), 0)
    job = sound_job(CONFIG, eval_set, "nano-small", seed=0)
    assert set(job) == {"config.toml", "environment.py"}
    assert check_job(job, CONFIG, eval_set.task).valid


def test_the_starting_job_shrinks_its_batch_to_fit_or_the_run_is_refused(family, home):
    task, config = data_task(family()), resolve({"job.max_trained_tokens": 120})
    job = opening_files(task, config)
    assert tomllib.loads(job["config.toml"])["sft"]["data"]["batch_size"] < 8
    assert check_job(job, config, task).lines() == []
    settings = {"tasks.families": [family()], "job.max_trained_tokens": 5}
    with pytest.raises(UsageError, match="no room for one row"):
        create_or_resume(home.store, settings, "a")


def test_a_chat_may_open_with_a_greeting_or_have_its_own_system_prompt(tmp_path):
    def row(number):
        first = ("assistant", "Hello.") if number % 4 else ("system", "Shout.")
        said = first, ("user", f"Is {number} even?"), ("assistant", "no" if number % 2 else "yes")
        return json.dumps({"messages": [{"role": who, "content": text} for who, text in said]})

    (tmp_path / "chat.jsonl").write_text("\n".join(map(row, range(40))))
    (path := tmp_path / "chat.toml").write_text(
        'description = "Say whether it is even."\nquestions = "chat.jsonl"\nsystem = "Be brief."'
    )
    task, chat = data_task(pin(str(path))), load_chat("nano-small")
    assert task.system == "Be brief."
    rows = read_rows(task_files(task, CONFIG.job), ["task/train.jsonl"], 100)
    assert "Shout." in {each.messages[0].content for each in rows}
    for each, item in zip(rows, task.splits.train, strict=True):
        trained, prompt = as_trajectory(each, chat), chat.prompt(item.messages, [])
        assert trained.tokens == prompt + chat.reply(item.answer)
        assert trained.sampled[0] == len(prompt)


def test_it_is_scored_greedily_with_its_system_prompt_and_room_for_its_answers(family):
    config = resolve({"seed": 0, "eval.max_turn_tokens": 1})
    eval_set, chat = (
        eval_set_for(config, family('system = "Be brief."'), 0),
        load_chat("nano-small"),
    )

    def always_billing(request):
        assert request.temperature == 0
        for prompt in request.prompts:
            assert "Be brief." in chat.text(prompt.tokens)
            assert prompt.max_tokens >= len(chat.reply("unlock_problem"))
        return [Completion(chat.reply("billing"), [], False) for _ in request.prompts]

    score = eval_set.score("nano-small", None, always_billing)
    found = break_down(eval_set, score)
    assert (score.items, score.score, found.constant) == (30, 0.2, 0.2)
    assert {each.label for each in found.labels if each.score} == {"billing"}
    assert len(found.wrong) == 24 and {each.reply for each in found.wrong} == {"billing"}


def test_long_rows_are_scored_in_smaller_batches(family):
    short, long = (
        eval_set_for(CONFIG, family(f'system = "{words * "Be brief. "}"'), 0).settings("nano-small")
        for words in (1, 500)
    )
    assert short.batch_size == CONFIG.eval.batch_size > 5 * long.batch_size


def test_the_interval_is_wilsons():
    assert interval(0.95, 400) == pytest.approx((0.9240, 0.9674), abs=1e-4)
    assert interval(0, 10) == pytest.approx((0, 0.2775), abs=1e-4)


def test_a_run_plays_the_sft_job_once_on_each_data_task(family, home):
    settings = {"tasks.families": ["ledger", family()], "tasks.per_step": 2}
    run = create_or_resume(home.store, settings, "a")
    (bar,) = (episode.assignment for episode in run.references())
    assert (bar.family, bar.entrant) == (family(), "sft")
    assert [len(run.to_play(step)) - len(run.step(step)) for step in (0, 1)] == [1, 0]


def test_the_smol_agent_is_refused_a_task_with_no_job_to_edit(home):
    with pytest.raises(UsageError, match="can only edit the sft job"):
        create_or_resume(home.store, {"preset": "smol"}, "a")


def test_a_run_from_before_the_three_splits_is_read_but_never_continued(home, capsys):
    shutil.unpack_archive(HERE.parent / "stored/questions-format-1.zip", home.path)
    run = open_run("old")
    assert main(["status", "old"]) == main(["show", "old", run.episodes()[0].id]) == 0
    assert main(["report", "old", f"--out={home.path / 'old.html'}"]) == 0
    with pytest.raises(UsageError, match=r"--from=old --preset=nano --set=agent\.policy="):
        create_or_resume(home.store, {"steps": 2}, "old")
    new = create_or_resume(home.store, {"start.run": "old"}, "new")
    assert [origin.run for origin in new.lineage] == ["old"]
