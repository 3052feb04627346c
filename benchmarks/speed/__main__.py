"""Every speed benchmark, or those named. Run it on an idle machine.

Each part is a module of this package, and has options of its own when it is run alone.
"""

import argparse
import subprocess
import sys

PARTS = (
    *("supervised", "teaching", "durability", "checkpoints", "setup", "suite", "rows"),
    *("first_step", "engine", "pool", "growth"),
)


def main() -> None:
    """Run the parts in turn, and go on past one that fails."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parts = parser.parse_args().parts or PARTS
    for unknown in set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown!r}; choose from {', '.join(PARTS)}")
    failed = []
    for part in parts:
        print(f"\n## {part}\n", flush=True)
        # In a process of its own, so that no part's imports count in another's memory.
        if subprocess.run([sys.executable, "-m", f"benchmarks.speed.{part}"]).returncode:
            failed.append(part)
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
