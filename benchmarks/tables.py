"""Markdown tables, in which None stands for a job that failed."""

from collections.abc import Iterable, Sequence

WAYS = ("Python", "command line")


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *rows)]
    print(*lines, "", sep="\n", flush=True)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "failed"
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.2f} s"


def memory(megabytes: float | None) -> str:
    return "failed" if megabytes is None else f"{megabytes:.1f} MB"


def ratio(numerator: float | None, denominator: float | None) -> str:
    return f"{numerator / denominator:.2f}x" if numerator and denominator else "-"


def verdict(met: object) -> str:
    return "yes" if met else "**no**"
