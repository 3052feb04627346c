"""The store's contract. Every store joins the fixture."""

import errno
import itertools
import os
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest

from tests.support.loopback import DUMMY_S3_KEYS
from tests.support.s3 import BUCKET
from trainsmith.errors import ProviderDown, StoreError, UsageError
from trainsmith.runs.records import OpeningPrompt
from trainsmith.store import Slot, check_store
from trainsmith.store.folder import FolderStore
from trainsmith.store.retry import RetryingStore
from trainsmith.store.s3 import S3Store
from trainsmith.types import Score


@pytest.fixture(params=["folder", "s3"])
def store(request, tmp_path):
    if request.param == "s3":
        return S3Store(request.getfixturevalue("bucket"))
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
        kept = set(threads.map(lambda n: slot.commit(Score(score=n, items=1)).score, range(32)))
    assert kept == {slot.read().score}


@pytest.mark.parametrize("key", ["../out", "a/../../out", "/out", "a//b", ""])
def test_a_key_cannot_leave_the_store(store, key):
    with pytest.raises(ValueError, match="not a store key"):
        store.put(key, b"")


@pytest.mark.parametrize(
    ("data", "named"),
    [
        (b'{"format_version": 1, "sco', "score.json is damaged"),
        (b'{"score": 1, "items": 1}', "score.json is damaged"),
        (b'{"format_version": 999}', "newer trainsmith"),
    ],
)
def test_an_unreadable_record_is_named(store, data, named):
    store.put("a/score.json", data)
    with pytest.raises(StoreError, match=named):
        Slot(store, "a/score.json", Score).find()


def test_no_changed_bit_of_a_record_is_read_as_another_value(tmp_path):
    store = FolderStore(tmp_path)
    (slot := Slot(store, "score.json", Score)).write(record := Score(score=0.25, items=200))
    data = store.get(slot.key)
    for at, bit in itertools.product(range(len(data)), range(8)):
        (tmp_path / slot.key).write_bytes(data[:at] + bytes([data[at] ^ 1 << bit]) + data[at + 1 :])
        try:
            assert slot.read() == record
        except StoreError as error:
            assert slot.key in str(error)


def test_a_folder_that_cannot_be_listed_does_not_pass_for_empty(tmp_path):
    (tmp_path / "a").symlink_to("a")
    for listing in (FolderStore(tmp_path).keys, FolderStore(tmp_path).children):
        with pytest.raises(OSError, match="symbolic links"):
            listing("a")


def test_a_retrying_store_outlasts_a_failure_and_knows_that_its_write_won(tmp_path, monkeypatch):
    store, syncs = RetryingStore(FolderStore(tmp_path), retry_seconds=1), itertools.count()

    def full(when):
        def sync(_):
            if when(next(syncs)):
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", sync)

    # The second is that of the folder, once the file has its name.
    full(lambda number: number in {1, 2})
    assert [store.put_if_absent("a", value) for value in (b"first", b"second")] == [True, False]
    full(lambda number: number > 0)
    with pytest.raises(ProviderDown, match=f"No space left on device: '{tmp_path}/a'"):
        store.put("a", b"third")
    assert (store.get("a"), list(tmp_path.iterdir())) == (b"first", [tmp_path / "a"])


def test_text_that_is_not_valid_unicode_survives(store):
    slot = Slot(store, "a/briefing.json", OpeningPrompt)
    slot.write(record := OpeningPrompt(messages=[{"content": "\ud800\x00é"}], baselines={}))
    assert slot.read() == record


def test_a_store_that_ignores_put_if_absent_is_refused(store, monkeypatch):
    check_store(store)
    assert store.keys("checks") == []
    monkeypatch.setattr(store, "put_if_absent", lambda key, value: not store.put(key, value))
    with pytest.raises(StoreError, match="does not honour put-if-absent"):
        check_store(store)


def test_a_listing_goes_past_one_page(bucket):
    store = S3Store(bucket)
    store._client.meta.events.register(
        "provide-client-params.s3.ListObjectsV2", lambda params, **_: params.update(MaxKeys=3)
    )
    keys = [f"a/{number}/b" for number in range(8)]
    for key in keys:
        store.put(key, b"")
    assert (store.keys("a"), store.children("a")) == (keys, list("01234567"))


def test_an_object_that_changed_under_its_checksum_is_named(bucket):
    store, client = S3Store(bucket), boto3.client("s3")
    store.put("a/b", b"whole")
    where = {"Bucket": BUCKET, "Key": store.url("a/b").removeprefix(f"s3://{BUCKET}/")}
    client.put_object(**where, Body=b"whale", Metadata=client.head_object(**where)["Metadata"])
    with pytest.raises(StoreError, match="a/b is damaged"):
        store.get("a/b")


def test_a_put_whose_answer_was_lost_still_knows_that_it_won(bucket):
    store = S3Store(bucket)
    store._client.meta.events.register_first(
        "needs-retry.s3.PutObject", lambda attempts, **_: 0 if attempts == 1 else None
    )
    assert [store.put_if_absent("a", b"same") for _ in range(2)] == [True, False]


def test_a_wrong_bucket_key_or_url_is_named(bucket, monkeypatch):
    with pytest.raises(UsageError, match="s3://BUCKET"):
        S3Store("https://example.invalid/bucket")
    with pytest.raises(StoreError, match=r"s3://no-such-bucket/a.*NoSuchBucket"):
        S3Store("s3://no-such-bucket").get("a")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret-key")
    with pytest.raises(StoreError, match="Signature") as refusal:
        S3Store(bucket).get("a")
    assert DUMMY_S3_KEYS[0] not in str(refusal.value)
