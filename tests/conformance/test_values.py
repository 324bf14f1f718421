"""Values arrive unchanged, with their types, or are refused with the cause."""

import enum
import os
import stat
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict
from uuid import UUID

import pytest

from sugarflow import Workflow, catch, download_artifact, op, workflow

TEXTS = [
    "123",
    "null",
    "",
    'it\'s "both"',
    "'''\"\"\"",
    "backslash\\",
    "newline\n",
    "\x00\x1b\x7f",
    "🙂 é 训练 \U000e0001",
    "{{workflow.name}}",
    "{{=1+1}}",
    "{{{{",
    "$(HOME)",
    "$$",
    '{"@at":"x"}',
    " padded ",
]


class Colour(enum.Enum):
    RED = "red"
    BLUE = (0, 0, 1)


class Point(NamedTuple):
    x: int
    y: float


class Row(TypedDict, total=False):
    name: str
    tags: set[str]


@dataclass(frozen=True)
class Tree:
    label: str
    children: "list[Tree]" = field(default_factory=list)


@dataclass
class Cat:
    name: str


@dataclass
class Dog:
    name: str


@dataclass
class Everything:
    texts: list[str]
    numbers: list[int | float | bool | None]
    blob: bytes
    pair: tuple[int, str]
    many: tuple[float, ...]
    by_key: dict[tuple[int, str] | None, frozenset[int]]
    reserved: dict[str, int]
    mode: Literal["fast", 3]
    colours: list[Colour]
    times: tuple[date, datetime, datetime, timedelta]
    money: Decimal
    id: UUID
    point: Point
    row: Row
    tree: Tree
    pets: list[Cat | Dog]
    anything: Any


def everything():
    return Everything(
        TEXTS,
        [2**63 + 1, -(7**900), 1.0, 2e-05, -0.0, float("inf"), float("-inf"), float("nan"), True, None, 0],
        bytes(range(256)),
        (1, "1"),
        (1.5, 2.0),
        {(1, "a"): frozenset({3}), None: frozenset()},
        {"@file": 1, "@": 2, "z": 3, "a": 4},
        3,
        [Colour.BLUE, Colour.RED],
        (
            date(2024, 2, 29),
            datetime(2024, 1, 1, 1, 2, 3, 4),
            datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=-3))),
            timedelta(days=-1, microseconds=1),
        ),
        Decimal("1.10"),
        UUID(int=5),
        Point(1, 2.0),
        {"tags": {"a"}},
        Tree("root", [Tree("leaf", [Tree("deeper")])]),
        [Dog("rex"), Cat("rex")],
        {"a": [(1, b"x"), {2.5: date(2000, 1, 1)}]},
    )


DEFAULT = everything()


@op
def make() -> Everything:
    return everything()


@op
def show(literal: Everything, given: Everything, made: Everything, default: Everything = DEFAULT) -> list[str]:
    assert made.tree == everything().tree
    return [repr(literal), repr(given), repr(made), repr(default)]


def test_every_type_arrives_unchanged(backend):
    with Workflow("every-type") as wf:
        made = make()
        wf.output("shown", show(everything(), wf.input("given", Everything), made))
        wf.output("made", made)
        wf.output("default", wf.input("default", Everything, default=everything()))
    outputs = backend.run(wf, {"given": everything()}).outputs
    assert outputs["shown"] == [repr(everything())] * 4
    assert repr(outputs["made"]) == repr(outputs["default"]) == repr(everything())


@op
def echo(text: str) -> str:
    return text


@op
def collect(texts: list[str]) -> list[str]:
    return texts


@op
def in_source() -> list[str]:
    return ["{{workflow.name}}", "{{=1+1}}", f"{{item.name}}{1}", "$(HOME)", "$$", "$é $ $¦", "¦",
            "🙂", """tab	and space 
"""]  # fmt: skip  # noqa: W291


def test_hostile_text_stays_text_as_a_whole_parameter(backend):
    with Workflow("hostile") as wf:
        given = [wf.input(f"given{at}", str) for at in range(len(TEXTS))]
        defaults = [wf.input(f"default{at}", str, default=text) for at, text in enumerate(TEXTS)]
        collected = collect([*given, *defaults])
        wf.output("collected", collected)
        wf.output("mapped", echo.options(batch=8).map(TEXTS))
        wf.output("source", in_source())
        for at in (1, 2, 6, 7, 8, 10, 13, 14):
            wf.output(f"echo{at}", echo(given[at]))
    outputs = backend.run(wf, {f"given{at}": text for at, text in enumerate(TEXTS)}).outputs
    assert outputs["collected"] == TEXTS * 2
    assert outputs["mapped"] == TEXTS
    assert outputs["source"] == in_source()
    assert all(outputs[name] == TEXTS[int(name[4:])] for name in outputs if name.startswith("echo"))


@op
def grow(text: str, number: int) -> tuple[str, list[int], int]:
    return text + "!", list(range(300_000)), number * 3


@op
def passed_on(grown: tuple[str, list[int], int]) -> {"text": str, "numbers": list[int], "number": int}:  # noqa: F821
    return dict(zip(("text", "numbers", "number"), grown, strict=True))


def test_large_values_need_no_change(backend):
    text, number = os.urandom(2_500_000).hex(), 7**50_000
    with Workflow("large") as wf:
        wf.output("all", passed_on(grow(wf.input("text", str), number)))
    expected = {"text": text + "!", "numbers": list(range(300_000)), "number": number * 3}
    assert backend.run(wf, {"text": text}).outputs["all"] == expected


@dataclass
class Bundle:
    folder: Path
    named: dict[str, Path | None]


ODD_NAME = "a file, é\nwith {{odd}} $$ name.txt"


def listing(top):
    return {
        path.relative_to(top).as_posix(): (
            f"-> {os.readlink(path)}"
            if path.is_symlink()
            else "folder"
            if path.is_dir()
            else (path.read_bytes(), bool(path.stat().st_mode & stat.S_IXUSR))
        )
        for path in top.rglob("*")
    }


@op
def damage(folder: Path, script: Path) -> None:
    (folder / "inner" / ODD_NAME).write_text("ruined")
    (folder / "empty").rmdir()
    script.unlink()


@op
def bundle(folder: Path, script: Path) -> Bundle:
    assert os.listdir() == []
    assert os.access(script, os.X_OK)
    Path("index.html").write_bytes(b"")
    Path("link").symlink_to(script)
    return Bundle(
        folder, {"page": Path("index.html"), "odd": folder / "inner" / ODD_NAME, "link": Path("link"), "no": None}
    )


def test_files_keep_names_bytes_modes_and_empty_folders(backend):
    folder, script = Path("data set"), Path("run.sh")
    (folder / "empty").mkdir(parents=True)
    (folder / "inner").mkdir()
    (folder / "inner" / ODD_NAME).write_bytes(b"\x00\xff\r\n")
    (folder / "shortcut").symlink_to("inner")
    (folder / "tool").write_text("#!/bin/sh\n")
    script.write_text("echo hi")
    for program in (folder / "tool", script):
        program.chmod(0o755)
    before = listing(folder)

    @workflow
    def files(folder: Path) -> Bundle:
        return bundle.options(after=damage(folder, script))(folder, script)

    result = backend.run(files, {"folder": folder}).result
    assert (result.folder.name, listing(result.folder)) == ("data set", before)
    assert (listing(folder), script.read_text()) == (before, "echo hi")
    assert {key: path and (path.name, path.read_bytes()) for key, path in result.named.items()} == {
        "page": ("index.html", b""),
        "odd": (ODD_NAME, b"\x00\xff\r\n"),
        "link": ("link", b"echo hi"),
        "no": None,
    }
    copy = download_artifact(result, "copy")
    assert (copy.folder, listing(copy.folder)) == (Path("copy/data set"), before)


class Scored(TypedDict):
    score: float
    model: Path


@dataclass
class Kitten(Cat):
    toy: str


@op
def wrong(how: str) -> Scored:
    Path("model").write_text("m")
    return {
        "type": {"score": "high", "model": Path("model")},
        "missing": {"score": 1.0},
        "extra": {"score": 1.0, "model": Path("model"), "loss": 2},
        "path": {"score": 1.0, "model": Path("nowhere.bin")},
    }[how]


@op
def subclassed() -> Cat:
    return Kitten("tom", "ball")


@op
def untyped(cat: bool) -> Any:
    return Cat("tom") if cat else "text"


@op
def needs_int(number: int) -> int:
    return number


@pytest.fixture
def failures():
    with Workflow("mismatches") as wf:
        outcomes = [*(catch(wrong)(how) for how in ("type", "missing", "extra", "path")), catch(subclassed)()]
        outcomes += [catch(untyped)(True), catch(needs_int)(untyped(False))]
        wf.output("result", [outcome.failure for outcome in outcomes])
    return wf


def test_a_value_that_does_not_match_its_annotation_fails_the_step_and_says_which(backend, failures):
    expected = [
        ("OutputError", "result['score'] is str 'high', not float"),
        ("OutputError", "result lacks 'model'"),
        ("OutputError", "result has 'loss'"),
        ("OutputError", "result['model'] is the path nowhere.bin, which does not exist"),
        ("OutputError", "is a Kitten, which would arrive as a Cat"),
        ("OutputError", "Any carries only built-in types"),
        ("InputError", "number is str 'text', not int"),
    ]
    for failure, (error_type, message) in zip(backend.run(failures).result, expected, strict=True):
        assert failure.error_type == error_type
        assert message in failure.message
