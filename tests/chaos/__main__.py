"""Nano runs under kills, freezes and a failing store. Exits 1 if one ends as it should not.

`--keep FOLDER` keeps the runs, and lets an interrupted harness go on. The product has no hooks for
faults: a `sitecustomize` module wraps the system calls that name and sync files. The seed picks the
faults and their order, and the moment at which each lands depends on timing.

A disturbed run must have the undisturbed one's episodes and rewards, and an adapter within 1e-5. No
finished work may be begun again, no process left, and no planted key found in any file. Work must
resume within 30 s of a kill; what is finished in the first 1.5 s does not count. Jobs save every
step here, so a kill may have one step trained again, but no more.

The five seeds take about 30 minutes on 2 cores.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import nullcontext
from pathlib import Path
from statistics import median
from typing import Any

from tests.chaos.faults import draw_faults
from tests.chaos.harness import Harness, Strike
from tests.chaos.verdict import adapter_gap, repeated_steps, violations
from tests.support.command import started
from trainsmith.runs.run import open_run

LIMIT_SECONDS = 30
# Of those that are drawn, since a run may end first. With the defaults it is 100.
_LEAST_STRUCK = 0.869
_SETTINGS = ("steps=5", "tasks.per_step=2", "tasks.group_size=4", "eval.items=40")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5])
    parser.add_argument("--faults", type=int, default=23, help="for each seed, 9 to 33")
    parser.add_argument(
        "--keep", type=Path, help="a folder for the runs; finished seeds are reused"
    )
    parser.add_argument("--overlap", action="store_true", help="run with agent.overlap")
    arguments = parser.parse_args()
    with nullcontext(arguments.keep) if arguments.keep else tempfile.TemporaryDirectory() as folder:
        parent = Path(folder, "overlap" if arguments.overlap else "")
        found = [
            _seed(parent, seed, arguments.faults, arguments.overlap) for seed in arguments.seeds
        ]
    slowest, struck = _summarise(found), sum(len(each["strikes"]) for each in found)
    if too_few := struck < (least := _LEAST_STRUCK * arguments.faults * len(found)):
        print(f"Too few faults struck: {struck}, of at least {least:.0f}.")
    if unresumed := not any(each["repeated"] for each in found):
        print("No job was killed half way, so nothing shows that one would go on.")
    failed = too_few or unresumed
    return int(failed or slowest > LIMIT_SECONDS or any(each["violations"] for each in found))


def _seed(parent: Path, seed: int, size: int, overlap: bool) -> dict[str, Any]:
    if not (kept := parent / f"seed-{seed}.json").exists():
        parent.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"seed-{seed}-", dir=parent))
        kept.write_text(json.dumps(_measure(folder, seed, size, overlap)))
    found: dict[str, Any] = json.loads(kept.read_text())
    print(
        f"seed {seed}: {len(found['strikes'])} faults, {found['episodes']} episodes, "
        f"{sum(found['repeated'])} training steps repeated in {len(found['repeated'])} resumes, "
        f"adapter gap {found['gap']:g}: {'; '.join(found['violations']) or 'as if undisturbed'}",
        flush=True,
    )
    return found


def _measure(folder: Path, seed: int, size: int, overlap: bool) -> dict[str, Any]:
    settings = (*_SETTINGS, f"compute.pods={1 + seed % 2}", f"agent.overlap={str(overlap).lower()}")
    arguments = ("run", f"--seed={seed}", *(f"--set={setting}" for setting in settings))
    with started(folder / "undisturbed", *arguments) as command:
        command.finish()
    undisturbed, harness = (
        open_run("nano", folder / "undisturbed"),
        Harness(folder, arguments),
    )

    def report(strike: Strike) -> None:
        print(f"  {strike.fault}: work again after {strike.recovery:.1f} s", flush=True)

    harness.run(faults := draw_faults(seed, size), seed, report)
    for fault in set(faults) - {strike.fault for strike in harness.strikes}:
        print(f"  {fault}: not struck, as the run ended first")
    return {
        "episodes": len(undisturbed.episodes()),
        "gap": adapter_gap(open_run("nano", harness.home), undisturbed),
        "repeated": [repeat.steps for repeat in repeated_steps(harness.home)],
        "violations": list(violations(harness, undisturbed)),
        "strikes": [
            [each.fault.action, each.fault.target, bool(each.fault.point), each.recovery]
            for each in harness.strikes
        ],
    }


def _summarise(found: list[dict[str, Any]]) -> float:
    """Returns the longest time that work took to resume after a death."""
    strikes = [strike for each in found for strike in each["strikes"]]
    kinds = dict(Counter(action for action, *_ in strikes).most_common())
    exact = sum(at_a_point for _, _, at_a_point, _ in strikes)
    print(f"{len(strikes)} faults, {exact} of them at exact points: {kinds}")
    deaths = defaultdict(list)
    for action, target, _, seconds in strikes:
        if action in {"kill", "wipe"}:
            deaths[target].append(seconds)
    for target, times in sorted(deaths.items()):
        print(
            f"{len(times)} deaths of {target}: work again after a median of {median(times):.1f} s, "
            f"at most {max(times):.1f} s, of the {LIMIT_SECONDS} s allowed"
        )
    return max(map(max, deaths.values()), default=0.0)


if __name__ == "__main__":
    sys.exit(main())
