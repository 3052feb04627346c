"""Which baselines are measured, by which command, and who waits for them."""

import json

import pytest

from tests.support.marked import marked_family
from tests.support.scripted import ScriptedPolicy, call
from tests.support.steps import give_baselines
from trainsmith.episode.agent.turns import TokenAgent, take_turn
from trainsmith.episode.eval_sets import FRESH, eval_set_for
from trainsmith.episode.fixed_jobs import fixed_job
from trainsmith.episode.grade import grade_episode
from trainsmith.episode.trial import run_trial
from trainsmith.episode.untrained import measure_untrained
from trainsmith.errors import Unmeasured, never_interrupt
from trainsmith.loop.plans import work_left
from trainsmith.loop.setup import create_or_resume
from trainsmith.loop.spare_seed import with_seed
from trainsmith.models.loading import load_chat
from trainsmith.models.sequences import Completion
from trainsmith.runs.records import OpeningPrompt, RunStatus
from trainsmith.settings import resolve
from trainsmith_cli.main import main
from trainsmith_cli.teach.teach import open_teach

MODEL = "nano-small"
NANO = {"preset": "nano", "eval.items": 4}
MCP = {"agent.policy": "mcp", "agent.model": "mcp"}
ENDPOINT = {"agent.policy": "openai", "endpoint.url": "http://127.0.0.1:9/v1"}


@pytest.fixture
def rows(tmp_path):
    return marked_family(tmp_path)


@pytest.mark.parametrize("kind", ["data", "generated"])
def test_after_baseline_the_next_command_measures_none(home, rows, tmp_path, capsys, kind):
    given, family = (tmp_path / "marked.toml", rows) if kind == "data" else ("ledger",) * 2
    flags = ["--preset=nano", "--set=eval.items=4", "--set=tasks.variants=1", "--json"]
    assert main(["baseline", f"--family={given}", *flags]) == 0
    printed = capsys.readouterr()
    assert len(json.loads(printed.out)["families"]) == 1
    assert printed.err.count(" 0: ") == 2, "the scores on the other items are not shown"

    first = open_teach(home, NANO | MCP, "untrained", family, name="mcp")
    same = NANO | {"seed": first.config.seed if kind == "generated" else None}
    runs = [first, *(open_teach(home, same, author, family) for author in ("sft", "untrained"))]
    settings = same | {"tasks.families": [family], "tasks.variants": 1}
    runs.append(create_or_resume(home.store, settings, "run"))
    assert [work_left(run, 0).baselines for run in runs] == [[]] * 4


def test_the_seed_that_baseline_drew_serves_one_run_that_it_can_help(home):
    def seed(**settings):
        return with_seed(home.store, resolve({"tasks.families": ["ledger"], **settings})).seed

    baseline = {"study.kind": "baseline", "agent.train": False}
    drawn = seed(**baseline)
    assert seed(**{"tasks.families": ["calc_chain"]}) != drawn
    assert seed(seed=5) == 5
    assert seed() == drawn != seed()
    again = seed(**baseline)
    assert seed(seed=again) == again != seed(), "an agent has now been trained on its items"
    assert seed(**baseline, seed=7) == 7 != seed()


def test_a_greedy_reply_is_sampled_once_for_any_rows_and_any_lower_limit(home, rows):
    chat, asked = load_chat(MODEL), []

    def answer(request):
        """The right label or not, after a number of line breaks that differs from row to row."""
        asked.extend(request.prompts)
        replies = []
        for prompt in request.prompts:
            whole = chat.reply("\n" * (sum(prompt.tokens) % 30) + "Oslo")
            replies.append(
                Completion(whole[: prompt.max_tokens], [], len(whole) > prompt.max_tokens)
            )
        return replies

    def measure(limit, items=20):
        config = resolve({"seed": 0, "eval.max_turn_tokens": limit, "eval.items": items})
        eval_set = eval_set_for(config, rows, 0)
        expected = eval_set.score(MODEL, None, answer).score
        asked.clear()
        assert measure_untrained(home.store, eval_set, MODEL, answer).score == expected
        return expected, len(asked)

    assert measure(20, items=5)[1] == 5
    middle, sampled = measure(20)
    assert sampled == 15
    low, sampled = measure(10)
    assert sampled == 0
    high, sampled = measure(40)
    assert 0 < sampled < 20, "only those that were cut off"
    assert low < middle < high


def test_a_data_tasks_variants_share_their_baselines(home, rows):
    settings = {"seed": 0, "tasks.families": [rows], "tasks.per_step": 8}
    run = create_or_resume(home.store, settings, "run")
    assert len({episode.assignment.variant for episode in run.step(0)}) > 1
    work = work_left(run, 0)
    assert [each.model for each in work.baselines] == list(run.config.job.base_models)
    assert {tuple(places) for places in work.graded.values()} == {(0, 1)}


@pytest.mark.parametrize(
    ("author", "settings", "editions", "shown", "needs"),
    [
        ("sft", {}, [FRESH], [], []),
        ("sound", {"job.base_models": [MODEL]}, [0, FRESH], [], []),
        ("sound", {}, [0, 0, FRESH, FRESH], [0, 1], []),
        ("untrained", MCP, [0, 0, FRESH, FRESH], [0, 1], []),
        ("untrained", ENDPOINT, [0, 0, FRESH, FRESH], [0, 1], [0, 1]),
    ],
)
def test_no_author_is_shown_the_test_rows_and_only_a_paid_one_waits_to_begin(
    home, rows, author, settings, editions, shown, needs
):
    work = work_left(open_teach(home, NANO | settings, author, rows), 0)
    assert [each.edition for each in work.baselines] == editions
    (episode,) = work.episodes
    assert (work.shown[episode], work.needs[episode]) == (shown, needs)
    assert work.graded[episode] == list(range(len(editions)))


def test_an_agent_goes_as_far_as_it_can_and_loses_no_turn_to_the_wait(home):
    small = {"tasks.per_step": 1, "tasks.group_size": 2, "agent.max_turns": 2}
    run = create_or_resume(home.store, small, "run")
    policy = ScriptedPolicy(run.config, [[call("list_files"), call("get_baseline_scores")], []])
    run.first_checkpoint.commit(policy.initialise())
    episode, agent = run.step(0)[0], TokenAgent(policy)
    assert take_turn(run, episode, 0, agent, never_interrupt) == "continued"
    with pytest.raises(Unmeasured):
        take_turn(run, episode, 1, agent, never_interrupt)
    with pytest.raises(Unmeasured):
        grade_episode(run, episode)
    give_baselines(run, episode)
    assert take_turn(run, episode, 1, agent, never_interrupt) == "continued"
    assert len(policy.prompts) == 2
    assert f"{MODEL}: 0.25" in episode.turn(1).read().applied.replies[0]["content"]
    assert grade_episode(run, episode).best_pre == episode.prompt.read().baselines[MODEL] == 0.25


def test_turns_beside_a_failed_baseline_do_not_keep_its_model_from_being_corrected(home):
    run = create_or_resume(home.store, {"job.base_models": ["typo"]}, "run")
    (prompt := run.step(0)[0].prompt).commit(OpeningPrompt(messages=[], baselines={}))
    run.status.write(RunStatus(state="failed"))
    assert create_or_resume(home.store, {"compute.pods": 1}, "run").uid == run.uid
    assert prompt.find()
    assert create_or_resume(home.store, {"job.base_models": [MODEL]}, "run").uid != run.uid
    assert prompt.find() is None


def test_a_job_that_is_trained_like_teachs_is_not_shown_the_quoted_rows(home, rows, engine):
    settings = NANO | {"job.max_trained_tokens": 300, "job.base_models": [MODEL]}
    like = open_teach(home, settings, "sft", rows).step(0)[0].assignment
    job = fixed_job(like, dict), MODEL, like.family, like.variant
    trial = run_trial(engine, home.store, like.config, *job, like=like)
    assert (like.edition, trial.eval_set.source) == (FRESH, "dev rows")
