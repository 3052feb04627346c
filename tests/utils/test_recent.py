import time
from concurrent.futures import ThreadPoolExecutor

from trainsmith.utils.recent import Recent


def test_threads_share_one_load():
    def load():
        time.sleep(0.05)
        return object()

    recent = Recent(1)
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(lambda _: recent.get("a", load), range(8)))) == 1


def test_the_value_used_longest_ago_is_dropped():
    recent, loads = Recent(2), []
    for key in "abacab":
        recent.get(key, lambda key=key: loads.append(key))
    assert loads == list("abcb")
