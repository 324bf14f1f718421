"""Count the words of a text in parallel, then summarise it if it is long."""

import sys
from pathlib import Path
from typing import TypedDict

from sugarflow import merge, op, otherwise, when, workflow


class Counted(TypedDict):
    words: int
    report: Path


@op
def split(text: Path, parts: int = 4) -> list[Path]:
    lines = text.read_text().splitlines(keepends=True)
    paths = [Path(f"part-{number}.txt") for number in range(parts)]
    for number, path in enumerate(paths):
        path.write_text("".join(lines[number::parts]))
    return paths


@op(retry=3)
def count(part: Path) -> Counted:
    words = len(part.read_text().split())
    Path("report.txt").write_text(f"{part.name}: {words} words\n")
    return {"words": words, "report": Path("report.txt")}


@op
def total(counts: list[Counted]) -> int:
    return sum(counted["words"] for counted in counts)


@op
def summarise(text: Path) -> str:
    return " ".join(text.read_text().split()[:12]) + " ..."


@op
def quote(text: Path) -> str:
    return text.read_text()


@workflow
def wordcount(text: Path, parts: int = 4) -> str:
    words = total(count.map(split(text, parts)))
    with when(words > 100):
        long = summarise(text)
    with otherwise():
        short = quote(text)
    return merge(long, short)


if __name__ == "__main__":
    print(wordcount(Path(sys.argv[1] if len(sys.argv) > 1 else __file__)))
