"""Logging to a disk that is full. A limit on the size of files stands in for one that recovers."""

import json
import subprocess
import sys

import pytest

PROGRAM = """
import logging, pathlib, resource, sys, structlog
from trainsmith.utils.logs import configure_logs

configure_logs(*map(pathlib.Path, sys.argv[1:]))
log, (usual, most) = structlog.get_logger(), resource.getrlimit(resource.RLIMIT_FSIZE)
log.info("before")
for room in (120, usual, 0, usual, 0):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, most))
    for _ in range(1 if room == usual else 100):
        log.info("ours")
        logging.getLogger("library").warning("theirs")
"""


def run(*path, stderr=subprocess.PIPE):
    done = subprocess.run([sys.executable, "-c", PROGRAM, *path], stderr=stderr, text=True)
    assert done.returncode == 0
    return done.stderr


def test_a_full_disk_is_one_plain_line():
    [line] = run("/dev/full").splitlines()
    assert "/dev/full cannot be written" in line and "No space left on device" in line


@pytest.mark.parametrize("child", [False, True])
def test_the_log_goes_on_when_there_is_room_and_says_what_it_lost(tmp_path, child):
    log = tmp_path / "log"
    if child:
        with log.open("ab") as file:
            run(stderr=file)
    else:
        assert len(run(log).splitlines()) == 1
    first, torn, *later = log.read_text().splitlines()
    assert len(f"{first}\n{torn}") == 120
    events = [(each["event"], each.get("lines")) for each in map(json.loads, later)]
    assert events == [("log_lines_lost", 200), ("ours", None), ("theirs", None)] * 2


def test_a_log_that_cannot_be_made_stops_nothing(tmp_path):
    assert len(run(tmp_path / "missing" / "log").splitlines()) == 1
