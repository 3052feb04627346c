"""The refusals that `benchmarks.limits` times, and the largest inputs that must pass."""

from tests.support import limits
from tests.support.example_jobs import example_job
from trainsmith import RunConfig, check_job, load_family
from trainsmith.models.tool_calls import MAX_RESULT_LENGTH
from trainsmith.tasks import dev_examples
from trainsmith_cli.main import main


def test_each_limit_passed_tenfold_is_named(tmp_path, sandbox, capsys):
    def command(*arguments):
        assert main(arguments) in {1, 2}
        return "".join(capsys.readouterr())

    with limits.runner_without_jobs() as url:
        for case in (
            *limits.commands(tmp_path, command),
            *limits.jobs(sandbox),
            *limits.others(url),
        ):
            assert case.words in case.attempt(), case.limit


def test_a_job_at_its_limits_is_valid(sandbox):
    config = RunConfig()
    changes = {
        "range(128)": f"range({config.job.max_dataset_rows})",
        "return (a * b) % 100": f"return 'x' * {MAX_RESULT_LENGTH} if a == b == 1 else 7",
    }
    files = example_job("calc_chain", changes) | {"data.txt": "x" * config.agent.max_file_bytes}
    assert check_job(files, sandbox=sandbox).problems == []


def test_a_familys_tool_is_held_to_the_same_limit(monkeypatch):
    task = load_family("calc_chain").task(0, "small")
    monkeypatch.setattr(type(task), "run_tool", lambda _, __, ___, given: "x" * given["a"])
    fits, over = (
        task.call(dev_examples(task, 0)[0], "add", {"a": MAX_RESULT_LENGTH + more, "b": 0})
        for more in (0, 1)
    )
    assert (len(fits), over) == (
        MAX_RESULT_LENGTH,
        "Error: the result is over 200,000 characters",
    )
