"""Random input for what sugarflow parses, and the limits of size and nesting."""

import json
import re
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from functools import reduce
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict
from uuid import UUID

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from support import manifest_of, python, sugarflow, write

from sugarflow import SugarflowError, Workflow, WorkflowError, attach, op

few = settings(max_examples=60, suppress_health_check=list(HealthCheck))
many = settings(few, max_examples=150)


class Pair(NamedTuple):
    left: int
    right: str | None


class Row(TypedDict):
    name: str
    scores: list[float]


texts = st.text(st.characters(), max_size=8) | st.sampled_from(["@", "@file", "@stored", "{{x}}", "\ud800", "null"])
KEYS = {
    str: texts,
    int: st.integers() | st.integers(-(10**400), 10**400),
    bool: st.booleans(),
    bytes: st.binary(max_size=8),
    date: st.dates(),
    UUID: st.uuids(),
    Literal["a", 1]: st.sampled_from(["a", 1]),
}
LEAVES = {
    **KEYS,
    float: st.floats(),
    datetime: st.datetimes(timezones=st.sampled_from([None, UTC, timezone(timedelta(minutes=-90))])),
    timedelta: st.timedeltas(),
    Decimal: st.decimals(),
}
RECORDS = {
    Pair: st.builds(Pair, st.integers(), st.none() | texts),
    Row: st.fixed_dictionaries({"name": texts, "scores": st.lists(st.floats(), max_size=2)}),
}
anything = st.recursive(
    st.one_of(st.none(), *LEAVES.values()),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


def containers(inner):
    """Each is an annotation and the strategy for its values."""
    keys = st.sampled_from(list(KEYS.items()))
    return st.one_of(
        inner.map(lambda it: (list[it[0]], st.lists(it[1], max_size=3))),
        inner.map(lambda it: (tuple[it[0], ...], st.lists(it[1], max_size=3).map(tuple))),
        inner.map(lambda it: (it[0] | None, it[1] | st.none())),
        keys.map(lambda it: (frozenset[it[0]], st.frozensets(it[1], max_size=3))),
        st.builds(lambda a, b: (tuple[a[0], b[0]], st.tuples(a[1], b[1])), inner, inner),
        st.builds(lambda a, b: (list[a[0] | b[0]], st.lists(a[1] | b[1], max_size=3)), inner, inner),
        st.builds(lambda a, b: (dict[a[0], b[0]], st.dictionaries(a[1], b[1], max_size=3)), keys, inner),
    )


typed_values = st.recursive(st.sampled_from([*LEAVES.items(), *RECORDS.items(), (Any, anything)]), containers).flatmap(
    lambda it: st.tuples(st.just(it[0]), it[1])
)


def exactly(value):
    """Equal only for values of the same types, whatever the order of their sets."""
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    if isinstance(value, (list, tuple, dict)):
        return type(value), [exactly(part) for part in (value.items() if isinstance(value, dict) else value)]
    return repr(value)


@op
def echo(value: Any) -> Any:
    return value


@many
@given(typed_values)
def test_a_value_of_any_type_comes_back_unchanged(case):
    annotation, value = case
    with Workflow() as wf:
        echo(1)
        wf.output("result", wf.input("value", annotation))
    assert exactly(wf.run({"value": value}, inline=True).outputs["result"]) == exactly(value)


@settings(few, max_examples=3)
@given(st.lists(anything, min_size=40, max_size=40))
def test_values_cross_processes_unchanged(values):
    with Workflow() as wf:
        wf.output("result", echo.map(wf.input("values", list[Any])))
    assert exactly(wf.run({"values": values}).result) == exactly(values)


def nested(depth, wrap):
    return reduce(lambda inner, _: wrap(inner), range(depth), 0)


@pytest.mark.parametrize("wrap", [lambda it: [it], lambda it: {1: it}, lambda it: (it,)], ids=["list", "dict", "tuple"])
def test_values_nest_100_deep_and_no_deeper(wrap):
    with Workflow() as wf:
        wf.output("result", echo(wf.input("value", Any)))
    assert wf.run({"value": nested(100, wrap)}).result == nested(100, wrap)
    for depth in (101, 5000):
        with pytest.raises(SugarflowError, match="nested more than 100 deep"):
            wf.run({"value": nested(depth, wrap)})


def test_a_value_that_contains_itself_is_refused():
    value = []
    value += [value, value]
    with Workflow() as wf:
        echo(wf.input("value", Any))
    with pytest.raises(SugarflowError, match="contains itself"):
        wf.run({"value": value})
    with pytest.raises(SugarflowError, match="contains itself"), Workflow() as wf:
        echo(value)
        wf.validate()


class Plus(TypedDict):
    of: "Plus | Minus | None"
    sign: Literal["+"]


class Minus(TypedDict):
    of: "Plus | Minus | None"
    sign: Literal["-"]


def test_a_recursive_union_is_not_walked_once_for_each_member():
    value = reduce(lambda inner, _: {"of": inner, "sign": "-"}, range(60), None)
    with Workflow() as wf:
        echo(1)
        wf.output("result", wf.input("value", Plus | Minus))
    assert wf.run({"value": value}).result == value


TAGS = "file stored items number dict tuple set bytes date datetime timedelta Decimal UUID record enum object"
damaged = st.recursive(
    st.none() | st.integers() | st.floats() | texts | st.just("0" * 32),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([*(f"@{tag}" for tag in TAGS.split()), "int", "zone", ""]), inner, max_size=2)
    ),
    max_leaves=6,
)


def test_a_damaged_value_is_read_or_refused_with_the_name_of_its_run():
    with Workflow() as wf:
        echo(1)
    name = wf.run(inline=True).name
    summary = Path(".sugarflow/runs", name, "run.json")
    outputs = dict(enumerate(drawn(damaged, 400)))
    summary.write_text(json.dumps({**json.loads(summary.read_text()), "outputs": outputs}))
    outputs, refusals = attach(name).outputs, []
    for key in outputs:
        try:
            outputs[key]
        except SugarflowError as error:
            refusals.append(str(error))
    assert len(refusals) > 50
    assert all(name in refusal for refusal in refusals)


def rendered(**given):
    """The manifest's text, or None if the one setting is refused by name."""
    try:
        with Workflow("settings", **given) as wf:
            echo(1)
        return json.dumps(manifest_of(wf))
    except WorkflowError as error:
        assert f"The setting {next(iter(given))}" in str(error)
        return None


def scraps(*pieces):
    return st.lists(
        st.sampled_from([*pieces, "0", "1", "5", "60", "9" * 19, ".", "-", " ", "\n", "٣"]), max_size=6
    ).map("".join)


numbers = st.one_of(st.floats(), st.integers(), st.booleans())


@few
@given(st.integers(0, 400), st.integers(0, 99), st.integers(0, 99), st.integers(1, 99), st.sampled_from(["", " "]))
def test_a_duration_is_the_sum_of_its_parts(days, hours, minutes, seconds, gap):
    total = timedelta(days=days, hours=hours, minutes=minutes, seconds=seconds)
    text = gap.join([f"{days}d", f"{hours}h", f"{minutes}m", f"{seconds}s"])
    assert f'"activeDeadlineSeconds": {total.total_seconds():.0f}' in rendered(deadline=text)


@many
@given(scraps("s", "ms", "m", "h", "d", "e", "S") | numbers | st.timedeltas())
@example("1ms")
def test_a_duration_is_refused_or_becomes_whole_seconds(value):
    manifest = rendered(deadline=value)
    assert manifest is None or re.search(r'"activeDeadlineSeconds": [1-9]\d{0,10}[,}]', manifest)


@many
@given(
    st.sampled_from(["cpu", "memory"]), scraps("m", "k", "K", "M", "Gi", "Ei", "e", "B") | st.floats() | st.integers()
)
@example("cpu", 1234.567)
@example("cpu", "0.0001")
@example("memory", "999Ei")
def test_a_quantity_is_refused_or_means_the_same_to_kubernetes(name, value):
    from kubernetes.utils import parse_quantity

    if manifest := rendered(**{name: value}):
        found = parse_quantity(re.search(rf'{name}\\?": ?\\?"([^"\\]+)', manifest)[1])
        assert abs(found - parse_quantity(value)) < (0.001 if name == "cpu" else 1)
        assert 0 < found < 2**63


CRON_RANGES = [(0, 59), (0, 23), (1, 31), (1, 12), (0, 6)]


@st.composite
def crons(draw):
    def field(low, high):
        first, last = sorted(draw(st.tuples(st.integers(low, high), st.integers(low, high))))
        return draw(
            st.sampled_from(["*", "*/5", f"{first}", f"{first}-{last}", f"{first}-{last}/2", f"{last},{first}"])
        )

    return [field(*limits) for limits in CRON_RANGES]


@few
@given(crons())
def test_a_right_cron_expression_is_taken(fields):
    assert rendered(schedule=" ".join(fields))


@many
@given(st.integers(0, 4), scraps("*", "/", ",", "jan", "FEB", "mon", "sun", "L", "#"))
@example(3, "1jan")
@example(3, "janfeb")
@example(4, "sunmon")
@example(4, "*/mon")
def test_a_cron_field_is_refused_or_follows_the_grammar(at, text):
    low, high = CRON_RANGES[at]
    names = {3: "|jan|feb", 4: "|sun|mon"}.get(at, "")
    one = f"(0?({'|'.join(map(str, range(low, high + 1)))}){names})"
    part = rf"(\*|{one}(-{one})?)(/[1-9][0-9]?)?"
    if rendered(schedule=" ".join(text if place == at else "*" for place in range(5))):
        assert re.fullmatch(f"{part}(,{part})*", text.strip().lower())


FLOW = """
    import enum
    from dataclasses import dataclass
    from datetime import date, datetime, time, timedelta
    from decimal import Decimal
    from pathlib import Path
    from typing import Any, Literal
    from uuid import UUID
    from sugarflow import Workflow, op

    @op
    def idle() -> None: ...

    class Mode(enum.Enum):
        ON = "on"

    @dataclass
    class Limits:
        low: float

    TYPES = dict(
        str=str, int=int, float=float, bool=bool, bytes=bytes, date=date, datetime=datetime, time=time, path=Path,
        timedelta=timedelta, decimal=Decimal, uuid=UUID, mode=Mode, literal=Literal["a", 1], limits=Limits, any=Any,
        either=int | str | None, texts=list[str], table=dict[int, float], pair=tuple[int, str], set=set[Any],
        decimals=set[Decimal],
    )
    with Workflow("typed") as wf:
        idle()
        for name, annotation in TYPES.items():
            wf.output(name, wf.input(name, annotation | None, default=None))
"""
# Starting Python for each of hundreds of commands would take minutes.
COMMANDS = """
    import contextlib, io, json, runpy, sys

    ends = []
    for arguments in json.load(sys.stdin):
        sys.argv, out, err = ["sugarflow", *arguments], *(io.TextIOWrapper(io.BytesIO(), "utf-8") for _ in "12")
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            try:
                runpy.run_module("sugarflow", run_name="__main__")
            except BaseException as error:
                ends.append([(error.code or 0) if isinstance(error, SystemExit) else repr(error)])
        ends[-1] += [stream.detach().getvalue().decode() for stream in (out, err)]
    print(json.dumps(ends))
"""


def commands(*lines):
    """The exit code, output and errors of each."""
    return json.loads(python(write("commands.py", COMMANDS), stdin=json.dumps(lines)).stdout)


def with_options(pairs):
    write("flow.py", FLOW)
    return commands(*(["run", "flow.py", "--inline", "--json", "-p", f"{name}={text}"] for name, text in pairs))


def drawn(strategy, count):
    found = []
    settings(few, max_examples=count)(given(strategy)(lambda value: found.append(value)))()
    return found


def test_an_option_written_as_its_type_asks_is_read_exactly():
    words = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=8).filter(lambda it: it != "null")
    finite = st.floats(allow_nan=False, allow_infinity=False)
    plain = st.recursive(finite | st.integers() | st.booleans(), lambda it: st.lists(it) | st.dictionaries(words, it))
    kinds = {"str": words, "int": st.integers(), "float": finite, "texts": st.lists(words), "any": plain}
    cases = drawn(st.one_of(*(st.tuples(st.just(name), values) for name, values in kinds.items())), 60)
    ends = with_options((name, value if name == "str" else json.dumps(value)) for name, value in cases)
    for (name, value), (code, output, errors) in zip(cases, ends, strict=True):
        assert code == 0, errors
        assert exactly(json.loads(output)[name]) == exactly(value)


def test_any_other_option_is_read_or_refused_by_name():
    names = re.findall(r"(\w+)=", FLOW.partition("dict(")[2].partition("with")[0])
    pieces = [*"[]{}:,\"'~#!?|e_Th", "&a ", "*a", "<<: ", "low", "nan", "sNaN", "null", "1e999", "2024-02-30", "\udcff"]
    cases = drawn(st.tuples(st.sampled_from(names), st.tuples(st.sampled_from(["", "[", "{"]), scraps(*pieces))), 150)
    cases = [(name, "".join(text)) for name, text in cases]
    cases += [("set", "[[1]]"), ("decimals", "[sNaN]"), ("any", "&a [*a]"), ("any", "[&a [*a]]"), ("any", "{<<: 1}")]
    cases += [("any", "{a: 1, a: 2}"), ("any", '{"a": 1, "a": 2}'), ("table", "{1: 1, 01: 2}"), ("path", "x" * 5000)]
    for (name, text), (code, _, errors) in zip(cases, with_options(cases), strict=True):
        assert code == 0 or (code == 2 and name in errors and "Traceback" not in errors), (name, text, code, errors)


def test_two_spellings_of_one_key_are_refused():
    [(code, _, errors)] = with_options([("table", "{1: 1, 01: 2}")])
    assert (code, errors) == (2, "-p table has two keys that mean 1. Keep one.\n")


@pytest.mark.parametrize("suffix", ["json", "yaml"])
def test_an_inputs_file_nests_100_deep_and_no_deeper(suffix):
    files = [write(f"{depth}.{suffix}", f'{{"any": {"[" * depth}0{"]" * depth}}}') for depth in (100, 101, 100_000)]
    taken, *refused = commands(*(["run", str(write("flow.py", FLOW)), "--json", "--inputs", str(it)] for it in files))
    assert json.loads(taken[1])["any"] == nested(100, lambda it: [it])
    assert [(code, "nested more than 100 deep" in errors) for code, _, errors in refused] == [(2, True)] * 2


def test_yaml_aliases_cannot_blow_up_an_input():
    levels = [f"  - &a{at} [{', '.join([f'*a{at - 1}'] * 9)}]" for at in range(1, 30)]
    Path("bomb.yaml").write_text("\n".join(["any:", "  - &a0 [1]", *levels]))
    assert "over 5,000,000 parts" in sugarflow("run", write("flow.py", FLOW), "--inputs", "bomb.yaml", code=2).stderr
