"""The workflows still replay what they did when their version number was last raised."""

import gzip
import json

import pytest
from temporalio.workflow import NondeterminismError

from tests.stored.record import HISTORIES, features, history_of, replay_failure
from trainsmith.runs.messages import WORKFLOW_VERSION
from workers.upgrade import RELEASES, WORKFLOW_TYPES, version_of
from workers.workflow_setup import WORKFLOWS

RECORD = "Record the histories again, as tests/stored/record.py says."
RAISE = (
    "A worker could not go on with a workflow that the last release left open. Raise "
    "WORKFLOW_VERSION in trainsmith/runs/messages.py, and add that release to RELEASES in "
    f"workers/upgrade.py. {RECORD}"
)


@pytest.fixture
def entries():
    assert HISTORIES.exists(), RECORD
    return list(map(json.loads, gzip.decompress(HISTORIES.read_bytes()).splitlines()))


def test_every_earlier_version_has_a_release_and_every_workflow_is_known():
    assert list(RELEASES) == list(range(1, WORKFLOW_VERSION))
    assert {workflow.__name__ for workflow in WORKFLOWS} <= set(WORKFLOW_TYPES)


async def test_the_histories_of_this_version_replay(entries):
    assert {version_of(history_of(entry)) for entry in entries} == {WORKFLOW_VERSION}, RECORD
    for entry in entries:
        assert await replay_failure(entry) is None, RAISE
    recorded = {each[0] for entry in entries for each in features(entry)}
    assert recorded == {workflow.__name__ for workflow in WORKFLOWS}, RECORD


async def test_a_history_that_took_another_path_does_not(entries):
    text = next(text for text in map(json.dumps, entries) if '"open_run"' in text)
    failure = await replay_failure(json.loads(text.replace('"open_run"', '"other"')))
    assert isinstance(failure, NondeterminismError)
