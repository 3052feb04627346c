"""Coverage-guided fuzzing with atheris: `python -m tests.fuzz [SECONDS [TARGET ...]]`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import atheris


def fuzz(seconds, name):
    with atheris.instrument_imports(include=["trainsmith", "families"]):
        from tests.fuzz.targets import NASTY, TARGETS
    function, samples = TARGETS[name]
    (corpus := Path(tempfile.gettempdir(), "trainsmith-fuzz", name)).mkdir(
        parents=True, exist_ok=True
    )
    for number, sample in enumerate(samples):
        (corpus / f"sample-{number}").write_text(sample)
    words = ("".join(f"\\x{byte:02x}" for byte in word.encode()[:64]) for word in NASTY if word)
    (dictionary := corpus.with_suffix(".dict")).write_text("".join(f'"{w}"\n' for w in words))
    options = [f"-max_total_time={seconds}", f"-dict={dictionary}", f"-artifact_prefix={corpus}-"]
    atheris.Setup(
        [name, str(corpus), *options, "-timeout=20", "-verbosity=0", "-print_final_stats=1"],
        lambda data: function(data.decode(errors="replace")),
    )
    atheris.Fuzz()


def main(seconds="30", *names):
    if len(names) == 1:
        fuzz(seconds, *names)
    from tests.fuzz.targets import TARGETS

    # libFuzzer ends its process, so each target has one of its own.
    again = [sys.executable, "-m", "tests.fuzz", seconds]
    failed = [name for name in names or TARGETS if subprocess.run([*again, name]).returncode]
    sys.exit(f"These found a fault: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
