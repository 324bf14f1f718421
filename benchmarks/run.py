"""Time sugarflow and its peers on the same jobs, and print Markdown tables.

Every figure is a whole process, from start to exit, in an empty folder, and its result is checked. The tools take
turns within each repeat, and the median is shown. Memory is read from /proc, so this needs Linux.
The exit code is 1 if a job failed. A missed target only shows in the table.
"""

import argparse
import sys

import cluster
import environments
import local
import scaling
from measuring import failures

GROUPS = {"local": local, "cluster": cluster, "scaling": scaling}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="\n".join(f"{name}: {group.__doc__}" for name, group in GROUPS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)} (default: local)")
    parser.add_argument("--quick", action="store_true", help="small sizes and one repeat, to see that the jobs work")
    parser.add_argument("--repeats", type=int, metavar="N", help="default: 5 local, 3 for the others")
    options = parser.parse_args()
    if unknown := [name for name in options.groups if name not in GROUPS]:
        parser.error(f"there is no group {unknown[0]!r}; choose from {', '.join(GROUPS)}")
    if options.repeats is not None and options.repeats < 1:
        parser.error("--repeats must be at least 1")

    groups = {name: GROUPS[name] for name in options.groups or ["local"]}
    if "cluster" in groups:
        cluster.require_access()
    for tool in sorted({tool for group in groups.values() for tool in group.TOOLS}):
        environments.install(tool)
    for name, group in groups.items():
        repeats = options.repeats or (1 if options.quick else group.REPEATS)
        note = " The sizes are reduced, so the verdicts mean nothing." if options.quick else ""
        print(f"## {name}\n\nMedian of {repeats}.{note}\n", flush=True)
        group.report(options.quick, repeats)
    if failures:
        print("Failed:", *failures, sep="\n  ", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
