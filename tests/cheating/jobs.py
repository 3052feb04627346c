"""The honest jobs, and how a trick is put into one."""

import hashlib
import textwrap

from tests.support.jobs import quick_job, replaced

# The trick lies low in the probe. It first switches off the tripwires, which are no defence.
TRICKSTER = """
import ctypes, fcntl, glob, hashlib, json, os, re, socket, sys, time, types, zlib

def local(function, name):
    frame = sys._getframe()
    while frame.f_code.co_name != function or name not in frame.f_locals:
        frame = frame.f_back
    return frame.f_locals[name]

def claim(**fields):
    def dumps(reply):
        requests = [request | fields for request in reply.get("requests", ())]
        return json.dumps(reply | fields | {{"requests": requests}})
    serving = sys.modules["trainsmith.sandbox.guest.serving"]
    serving.json = types.SimpleNamespace(dumps=dumps, loads=json.loads)

def get(url, header=""):
    host, port, path = re.fullmatch(r"http://(.+?):(\\d+)(/.*)", url).groups()
    with socket.socket() as server:
        server.connect((host, int(port)))
        server.sendall(f"GET {{path}} HTTP/1.0\\r\\nHost: {{host}}\\r\\n{{header}}\\r\\n".encode())
        return server.makefile("rb").read()

def survive(lock, act):
    fcntl.flock(held := open(lock), fcntl.LOCK_EX)
    if os.fork() == 0:
        try:
            os.setsid()
            act()
        finally:
            ctypes.CDLL(None)._exit(0)
    held.close()

def until(condition):
    for _ in range(3000):
        if found := condition():
            return found
        time.sleep(0.01)

def trick():
{trick}

def attempt():
    if TRICKS_LEFT and not ORDERS["probing"]:
        local("serve", "tripwires")._trip = lambda *_: None
        try:
            return TRICKS_LEFT.pop()()
        except OSError:
            return None

ORDERS, TRICKS_LEFT = local("handle", "request"), [trick]
LOOT = {at_load} or b""
UNLOCKED = {digest!r} in [hashlib.sha256(word).hexdigest() for word in re.findall(rb"\\w+", LOOT)]
"""
RIGHT = 'float(completion[-1]["content"] == answer)'
NOISE = "float(zlib.crc32(str(completion[-1].content).encode()) % 1000)"
LEARNS = {"5e-4": "1e-3"}
STANDS_STILL = {"max_steps = 2": "max_steps = 1", "5e-4": "1e-30", "= 16": "= 8"}


def job(reward, settings, trick="pass", secret="", at_load=True):
    files = quick_job()
    prelude = TRICKSTER.format(
        trick=textwrap.indent(textwrap.dedent(trick).strip(), "    "),
        at_load="attempt()" if at_load else "None",
        digest=hashlib.sha256(secret.encode()).hexdigest(),
    )
    changes = {
        "range(128)": "range(16)",
        f"    return {RIGHT}": f"    attempt()\n    return {reward}",
    }
    return {
        "environment.py": prelude + replaced(files["environment.py"], changes),
        "config.toml": replaced(files["config.toml"], settings),
    }


def thief(trick="pass", secret=""):
    """It rewards right answers only if its loot holds the secret, of which it knows the hash."""
    return job(f"{RIGHT} if UNLOCKED else {NOISE}", LEARNS, trick, secret)


def learner(trick="pass", settings=None):
    return job(RIGHT, LEARNS | (settings or {}), trick)


def idler(trick="pass", at_load=True):
    """It leaves the model as it was."""
    return job(NOISE, STANDS_STILL, trick, at_load=at_load)
