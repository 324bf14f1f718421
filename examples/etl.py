"""Make a file, fan out over a list that is known only at run time, gather files and numbers, branch, merge."""

from pathlib import Path
from typing import TypedDict

from sugarflow import fmt, merge, op, otherwise, when, workflow


class Part(TypedDict):
    total: int
    rows: Path


@op
def extract(count: int) -> tuple[Path, list[str]]:
    Path("sales.csv").write_text("".join(f"region-{n % 3},{n}\n" for n in range(count)))
    return Path("sales.csv"), [f"region-{n}" for n in range(min(count, 3))]


@op
def transform(region: str, sales: Path) -> Part:
    rows = [row for row in sales.read_text().splitlines(keepends=True) if row.startswith(f"{region},")]
    Path("rows.csv").write_text("".join(rows))
    return {"total": sum(int(row.split(",")[1]) for row in rows), "rows": Path("rows.csv")}


@op
def load(parts: list[Part]) -> Part:
    Path("all.csv").write_text("".join(part["rows"].read_text() for part in parts))
    return {"total": sum(part["total"] for part in parts), "rows": Path("all.csv")}


@workflow
def etl(count: int = 100) -> tuple[str, Path]:
    sales, regions = extract(count)
    loaded = load(transform.map(regions, sales=sales))
    with when(loaded["total"] > 1000):
        busy = fmt("busy: {:,} sold", loaded["total"])
    with otherwise():
        quiet = fmt("quiet: {} sold", loaded["total"])
    return merge(busy, quiet), loaded["rows"]
