import pytest

from trainsmith import RunConfig, UsageError, load_config
from trainsmith.runs.planning import Assignment, assignments


def test_overrides_beat_the_file_which_beats_the_preset(tmp_path):
    path = tmp_path / "my run.toml"
    path.write_text("steps = 5\n[tasks]\nper_step = 2\ngroup_size = 4\n")
    config = load_config(path, ["tasks.per_step=3", "tasks.families=multi_hop", "name=7"])
    assert (config.steps, config.tasks.per_step, config.tasks.group_size) == (5, 3, 4)
    assert (config.tasks.families, config.name, config.eval.items) == (("multi_hop",), "7", 200)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(tmp_path, encoding):
    path = tmp_path / "run.toml"
    path.write_bytes("steps = 5\r\n[eval]\r\nitems = 9\r\n".encode(encoding))
    assert load_config(path) == load_config(None, ["steps=5", "eval.items=9"])


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("stpes=3", "Did you mean steps"),
        ("group_size=3", "Did you mean tasks.group_size"),
        ("steps=0", "steps: Input should be greater"),
        ("steps=true", "steps: true and false"),
        ("agent.lr=nan", "agent.lr"),
        ("tasks.families=chess", "installed: calc_chain, dispatch"),
        ("tasks.per_step=100", "over 500"),
        ("preset=huge", "no preset named"),
        ("name=../up", "name: use"),
        ("tasks=3", "must be a table"),
        ("steps", "key=value"),
    ],
)
def test_a_bad_setting_is_named(override, named):
    with pytest.raises(UsageError, match=named):
        load_config(None, [override])


@pytest.mark.parametrize(
    ("content", "named"),
    [(b"steps = = 2", "line 1"), (b"name = '\xe9'", "not UTF-8"), (b"#" * 300_000, "too large")],
    ids=["syntax", "encoding", "size"],
)
def test_a_bad_file_is_named(tmp_path, content, named):
    (tmp_path / "run.toml").write_bytes(content)
    with pytest.raises(UsageError, match=named):
        load_config(tmp_path / "run.toml")


def test_a_group_shares_its_task_and_training_seed_but_not_its_sampling_seeds():
    step = assignments(RunConfig(seed=1), 0)
    group = step[:8]
    assert len({a.id for a in step}) == 40
    assert len({(a.family, a.variant, a.training_seed) for a in group}) == 1
    assert len({a.training_seed for a in step}) == 5
    assert len({a.sampling_seed(turn) for a in step for turn in (0, 1)}) == 80
    assert [a.family for a in step[::8]] == list(RunConfig().tasks.families)


def test_ids_and_seeds_do_not_depend_on_the_name():
    one, other = (assignments(RunConfig(seed=1, name=name), 3)[11] for name in "ab")
    assert (one.id, one.training_seed) == (other.id, other.training_seed)
    assert Assignment.parse(one.config, "s003-g01-e03") == one
    assert assignments(RunConfig(seed=2), 3)[11].training_seed != one.training_seed


@pytest.mark.parametrize(
    ("threads", "runners", "each"), [(0, 1, 8), (0, 3, 2), (0, 9, 1), (5, 3, 5)]
)
def test_threads_of_0_share_out_the_cores(monkeypatch, threads, runners, each):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8))
    assert RunConfig(compute={"threads": threads}).compute.threads_among(runners) == each
