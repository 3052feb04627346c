"""The count of repeated training steps can fail."""

import json
from datetime import UTC, datetime

import pytest

from tests.chaos.verdict import lost_steps, repeated_steps


@pytest.mark.parametrize(
    ("resumed", "failed", "repeated", "found"),
    [(4, 0, 0, 0), (3, 0, 1, 0), (2, 0, 2, 1), (2, 1, 2, 0), (0, 0, 4, 1)],
)
def test_a_job_may_train_one_step_again_and_no_more(home, resumed, failed, repeated, found):
    tries = {
        "pod-b": [("training_started", 0), *(("training_step", step) for step in (1, 2, 3, 4))],
        "pod-a": [("training_started", 0), *[("training_resumed", resumed)] * bool(resumed)],
    }
    tries["pod-b"] += [("checkpoint_failed", 3)] * failed
    tries["pod-a"] += [("training_step", step) for step in range(resumed or 1, 7)]
    for minute, (pod, events) in enumerate(tries.items()):
        when = datetime(2026, 1, 1, 0, minute, tzinfo=UTC).isoformat()
        lines = ({"event": e, "job": "j", "step": s, "timestamp": when} for e, s in events)
        home.log(pod).write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert [each.steps for each in repeated_steps(home.path)] == [repeated]
    assert len(list(lost_steps(home.path))) == found
