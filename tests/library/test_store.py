"""The store's contract. Every store joins the fixture."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from trainsmith.errors import StoreError
from trainsmith.records import Briefing, Score
from trainsmith.store import Slot
from trainsmith.store.folder import FolderStore


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path / "store")


def test_put_get_list_and_delete(store):
    assert (store.get("a/b"), store.keys("a"), store.children("a")) == (None, [], [])
    for key in ("a/c/d", "a/b", "ab/e"):
        store.put(key, b"old")
    store.put("a/b", b"new")
    assert store.get("a/b") == b"new"
    assert (store.keys("a"), store.children("a")) == (["a/b", "a/c/d"], ["b", "c"])
    store.delete("a/b")
    store.delete("a/b")
    assert store.keys("a") == ["a/c/d"]


def test_one_of_many_racing_commits_wins_and_all_learn_which(store):
    slot = Slot(store, "a/score.json", Score)
    with ThreadPoolExecutor(8) as threads:
        kept = set(threads.map(lambda n: slot.commit(Score(score=n, items=1)), range(32)))
    assert kept == {slot.read()}


@pytest.mark.parametrize("key", ["../out", "a/../../out", "/out", "a//b", ""])
def test_a_key_cannot_leave_the_store(store, key):
    with pytest.raises(ValueError, match="not a store key"):
        store.put(key, b"")


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b'{"format_version": 1, "sco', "score.json is damaged"),
        (b'{"score": 1, "items": 1}', "score.json is damaged"),
        (b'{"format_version": 2}', "newer trainsmith"),
    ],
)
def test_an_unreadable_record_is_named(store, data, named):
    store.put("a/score.json", data)
    with pytest.raises(StoreError, match=named):
        Slot(store, "a/score.json", Score).find()


def test_text_that_is_not_valid_unicode_survives(store):
    slot = Slot(store, "a/briefing.json", Briefing)
    slot.write(record := Briefing(messages=[{"content": "\ud800\x00é"}], baselines={}))
    assert slot.read() == record
