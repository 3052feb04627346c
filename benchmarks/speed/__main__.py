"""Every speed benchmark, or those named. Run it on an idle machine."""

import argparse
import subprocess
import sys

PARTS = ("first_step", "durability", "engine", "pool", "growth")


def main() -> None:
    """Run the parts in turn."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parts = parser.parse_args().parts or PARTS
    for unknown in set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown!r}; choose from {', '.join(PARTS)}")
    for part in parts:
        print(f"\n## {part}\n", flush=True)
        # In a process of its own, so that no part's imports count in another's memory.
        subprocess.run([sys.executable, "-m", f"benchmarks.speed.{part}"], check=True)


if __name__ == "__main__":
    main()
