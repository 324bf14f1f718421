"""`replace=` puts any callable in an op's place for one local run."""

import os
from pathlib import Path
from unittest.mock import Mock, call

import pytest

from sugarflow import RunFailed, WorkflowError, op, workflow


@op(cache=True)
def fetch(n: int, scale: int = 10) -> Path:
    Path("page").write_text(f"real {n * scale}")
    return Path("page")


@op
def read(pages: list[Path]) -> tuple[list[str], int]:
    return [page.read_text() for page in pages], os.getpid()


@op
def unused() -> None: ...


@workflow
def crawl() -> tuple[list[str], int]:
    return read(fetch.map([1, 2]))


@pytest.mark.parametrize("inline", [False, True])
def test_a_mock_sees_the_calls_and_the_other_ops_run_as_ever(tmp_path, inline):
    (tmp_path / "saved").write_text("saved")
    stand_in = Mock(return_value=tmp_path / "saved")
    texts, process = crawl.run(replace={fetch: stand_in}, inline=inline).result
    assert texts == ["saved", "saved"]
    assert (process == os.getpid()) == inline
    stand_in.assert_has_calls([call(n=1, scale=10), call(n=2, scale=10)], any_order=True)


def test_a_stand_in_neither_fills_nor_reads_the_cache_or_a_resume(tmp_path):
    (tmp_path / "saved").write_text("saved")
    replace = {fetch: lambda n, scale: tmp_path / "saved"}
    first = crawl.run(replace=replace)
    real = crawl.run(resume=first)
    assert real.result[0] == ["real 10", "real 20"]
    assert crawl.run(replace=replace, resume=real).result[0] == ["saved", "saved"]


def test_a_stand_in_is_held_to_the_signature():
    with pytest.raises(RunFailed, match="Path"):
        crawl.run(replace={fetch: lambda n, scale: 5})
    with pytest.raises(WorkflowError, match="no op of this workflow"):
        crawl.run(replace={unused: print})
