"""Each mistake gives one problem, at its line, with the cause and the way out."""

import inspect
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import pytest
from support import run_file, sugarflow, write

from sugarflow import (
    Retry,
    Schedule,
    Secret,
    Step,
    Volume,
    Workflow,
    WorkflowError,
    argo_range,
    catch,
    cleanup,
    each,
    fmt,
    loop,
    merge,
    op,
    otherwise,
    successes,
    when,
    workflow,
)

if TYPE_CHECKING:
    from decimal import Decimal as Money


class Trained(TypedDict):
    score: float
    model: Path


class Tagged(TypedDict):
    score: str
    model: Path


@dataclass
class Base:
    x: int


@dataclass
class Derived(Base):
    y: int


@op
def number(x: int = 0) -> int:
    return x


@op
def text(x: str = "") -> str:
    return x


@op
def ratio(x: float) -> float:
    return x


@op
def train(data: Path, rate: float = 0.1) -> Trained: ...


@op
def fetch() -> Path: ...


@op
def tagged(x: Tagged) -> None: ...


@op
def nested(x: dict[str, list[int | None]]) -> list[dict[str, list[str]]]: ...


@op
def maybe() -> int | None: ...


@op
def base(x: Base) -> Derived: ...


@op
def anything(x: Any) -> Any: ...


@op
def pick(mode: Literal["fast", "exact"]) -> None: ...


@op
def pair(a: int, b: int) -> int: ...


def positive(x):
    return f"x must be positive, not {x}" if x <= 0 else None


MISTAKES = {}


def mistake(pattern):
    """The line that is to blame ends with `# here`."""
    return lambda build: MISTAKES.setdefault(build.__name__, (build, pattern))[0]


@mistake(r"wait for each other: number >> text >> ratio >> number\. Remove")
def cycle(wf):
    first = number(1)  # here
    first >> text("") >> ratio(1) >> first
    number(first)


@mistake(r"train\(\), of type Trained, has no field 'scroe'\. Did you mean 'score'\?")
def missing_field(wf):
    ratio(ratio(train(fetch())["scroe"] + 1))  # here


@mistake(r"'step' has no 'model' among its output parameters\. It is among its artifacts")
def output_of_the_other_kind(wf):
    step = Step("step", train, artifacts={"data": fetch()})
    train(step.outputs.parameters["model"])  # here


@mistake(r"train\(\) has no input 'dta'\. Did you mean 'data'\?")
def misspelt_input(wf):
    train(dta=fetch())  # here


@mistake(r"no input 'cpu'\. Settings go in number\.options\(cpu=\.\.\.\)")
def setting_as_input(wf):
    number(cpu=2)  # here


@mistake(r"train\(\) lacks its input data: Path\. Pass it")
def missing_input(wf):
    ratio(train(rate=1)["score"])  # here


@mistake(r"got its input 'x' twice")
def input_twice(wf):
    number(1, x=2)  # here


@mistake(r"takes 1 inputs by position, but got 2")
def too_many_inputs(wf):
    number(1, 2)  # here


@mistake(r"cleanup\(\) starts a block of steps\. Put `with` before it")
def block_without_with(wf):
    with when(number(1) > 0):
        cleanup(number, 1)  # here
        number(2)


@mistake(r"number\(\) needs x: int, but ratio\(\) is float")
def wrong_type(wf):
    text(fmt("{}", number(ratio(1))))  # here


@mistake(r"needs x: dict\[str, list\[int \| None\]\], but nested\(\)\[0\] is dict\[str, list\[str\]\]")
def wrong_type_inside(wf):
    nested(nested({})[0])  # here


@mistake(r"Its 'score' is float, not str")
def wrong_type_in_a_typed_dict(wf):
    tagged(train(fetch()))  # here


@mistake(r"but maybe\(\) is int \| None\. Accept None too")
def may_be_none(wf):
    number(maybe())  # here


@mistake(r"input 'x' of nested\(\)\['a'\]\[1\] is str '2', not int \| None")
def wrong_literal(wf):
    nested({"a": [1, "2"]})  # here


@mistake(r"is str 'quick', not Literal\['fast', 'exact'\]")
def wrong_choice(wf):
    pick("quick")  # here


@mistake(r"default of the input 'n' is str 'one', not int")
def wrong_default(wf):
    number(wf.input("n", int, default="one"))  # here


@mistake(r"needs data: Path, but text\(\) is str\. One is a file and the other a value")
def value_for_a_file(wf):
    train(text())  # here


@mistake(r"needs x: str, but fetch\(\) is Path\. .* Read the file")
def file_for_a_value(wf):
    text(fetch())  # here


@mistake(r"is str 'data.csv', not Path\. Wrap it in Path")
def text_for_a_file(wf):
    train("data.csv")  # here


@mistake(r"nowhere\.csv, which does not exist")
def missing_file(wf):
    train(Path("nowhere.csv"))  # here


@mistake(r"name 'same' is taken by line")
def duplicate_name(wf):
    Step("same", number)
    with when(number() > 0):
        text.options(name="same")()  # here


@mistake(r"name='my step' is not a step name")
def invalid_name(wf):
    Step("my step", number)  # here


@mistake(r"number\(\), which belongs to another workflow")
def other_workflow(wf):
    with Workflow():
        foreign = number()
    number(number(foreign))  # here


@mistake(r"uses a value computed from number\(\) outside the when\(\) block of line \d+, which may not run\. Use merge")
def branch_value_outside(wf):
    with when(number() > 0):
        inside = number()
    number(inside + 1)  # here


@mistake(r"outside the body of each of line \d+\. Return it")
def item_outside(wf):
    leaked = []
    each(lambda x: leaked.append(number(x)), [1])
    number(leaked[0])  # here


@mistake(r"merge\(\) is given unlike types: int and str")
def unlike_merge(wf):
    with when(number() > 0):
        one = number()
    with otherwise():
        other = text()
    number(merge(one, other))  # here


@mistake(r"merge\(\) would always give number\(\), which comes from no branch")
def pointless_merge(wf):
    always = number()
    with when(always > 0):
        sometimes = number()
    number(merge(always, sometimes))  # here


@mistake(r"output 'n' is not set on every path")
def output_unset(wf):
    with when(number() > 0):
        wf.output("n", 1)  # here


@mistake(r"otherwise\(\) must come right after")
def lone_otherwise(wf):
    with otherwise():  # here
        number()


@mistake(r"when\(\) got a plain False.*`ref == None`")
def plain_bool(wf):
    with when(maybe() is None):  # here
        number()
    with otherwise():
        number()


@mistake(r"mapped over number\(\), which is int, not a list\. Pass a list, or argo_range")
def map_over_a_number(wf):
    number(number.map(number())[0])  # here


@mistake(r"text\(\) needs x: str, but an item of argo_range\(\) is int")
def wrong_item(wf):
    text.map(argo_range(3))  # here


@mistake(r"must be equally long, but their lengths are \[1, 2\]")
def unequal_lists(wf):
    pair.map([1], [1, 2])  # here


@mistake(r"is list\[int\]\. To run on each item, use \.map")
def list_for_an_item(wf):
    number(number.map([1]))  # here


@mistake(r"is Outcome\[int\]\. Pass its `\.value`")
def outcome_for_its_value(wf):
    number(catch(number)())  # here


@mistake(r"successes\(\) takes the outcomes of catch")
def successes_of_values(wf):
    number.map(successes(number.map([1])))  # here


@mistake(r"state of this loop changes type, from int to str")
def state_changes_type(wf):
    text(loop(lambda n: text(), 0, until=lambda n: n > 3, limit=5))  # here


@mistake(r"loop\(\) needs limit=")
def no_limit(wf):
    loop(number, 0, until=lambda n: n > 3)  # here


@mistake(r"from 1 to 1000.*several turns in one op")
def limit_too_high(wf):
    loop(number, 0, until=lambda n: n > 3, limit=100_000)  # here


@mistake(r"number\(\), of type int, cannot take `\+` with str")
def bad_operands(wf):
    number(number() + "1")  # here


@mistake(r"fmt\(\) cannot use '\{\} \{\}'")
def unfilled_format(wf):
    text(fmt("{} {}", number()))  # here


@mistake(r"`>>` cannot match that with number\(\): int\. Pass them")
def ambiguous_wiring(wf):
    number >> pair  # here


@mistake(r"holds Pattern, which sugarflow cannot carry")
def uncarriable_annotation(wf):
    @op  # here
    def compiled(x: list[re.Pattern]) -> int: ...

    number(compiled([re.compile("a")]) + compiled([]))


@mistake(r"is a Pattern, but Any carries only built-in types")
def uncarriable_literal(wf):
    anything(re.compile("a"))  # here


@mistake(r"is a Derived, which would arrive as a Base and lose what it adds")
def subclass_literal(wf):
    base(Derived(1, 2))  # here


@mistake(r"needs x: Base, but base\(\) is Derived\. Its 'y' would be lost")
def subclass_output(wf):
    base(base(Base(1)))  # here


@mistake(r"parameter 'x' of bare\(\) has no type")
def unannotated(wf):
    @op  # here
    def bare(x) -> int: ...

    number(bare(1) + bare("two"))


@mistake(r"silent\(\) returns a value, but has no return annotation")
def no_return_annotation(wf):
    @op  # here
    def silent(x: int):
        return x

    number(silent(1))


@mistake(r"name 'undefined' will not exist in the pod")
def missing_name(wf):
    @op
    def broken() -> int:
        return undefined  # noqa: F821  # here

    broken()
    broken.options(cpu=1)()


@mistake(r"number\(\): x must be positive, not -1")
def own_check(wf):
    checked = number.options(check=positive)
    checked(checked(1))
    checked(-1)  # here


@mistake(r"no setting 'memroy'\. Did you mean 'memory'\?")
def unknown_setting(wf):
    big = number.options(memroy="1Gi")  # here
    big(big())


@mistake(
    r"cannot share the pod that fuse= asks for, since its image differs.*busybox.*put number\(\) of line \d+ in a sub-"
)
def cannot_fuse(wf):
    @workflow(fuse=True)
    def both() -> None:
        number()
        text.options(image="busybox:1.35")()  # here

    both()


@mistake(r"inner\(\) must return str, but number\(\) is int")
def wrong_result(wf):
    @workflow  # here
    def inner() -> str:
        return number()

    text(inner())


def line_marked_in(function):
    lines, first = inspect.getsourcelines(function)
    return first + next(at for at, line in enumerate(lines) if line.rstrip().endswith("# here"))


def problems_of(workflow):
    with pytest.raises(WorkflowError) as caught:
        workflow.validate()
    return caught.value.problems


@pytest.mark.parametrize("name", MISTAKES)
def test_one_mistake_gives_one_problem_at_its_line(name):
    build, pattern = MISTAKES[name]
    with Workflow() as wf:
        build(wf)
    [problem] = problems_of(wf)
    assert re.search(pattern, problem.message), problem.message
    assert (problem.file, problem.line) == (__file__, line_marked_in(build))


def test_one_report_holds_them_all():
    with Workflow("everything") as wf:
        for build, _ in MISTAKES.values():
            number()
            build(wf)
    assert [problem.line for problem in problems_of(wf)] == sorted(
        line_marked_in(build) for build, _ in MISTAKES.values()
    )
    for start in (wf.to_yaml, wf.run, wf.submit):
        with pytest.raises(WorkflowError, match=f"Workflow 'everything' has {len(MISTAKES)} problems"):
            start()


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({"cpu": "two"}, "is not a quantity"),
        ({"memory": "4GB"}, 'is not a quantity.*"512Mi"'),
        ({"memory": 512}, "means 512 bytes. Give a unit"),
        ({"memory": ["1Gi", "2 gigs"]}, "has '2 gigs', which is not a quantity"),
        ({"timeout": "5 minutes"}, "is not a duration"),
        ({"retry": Retry(2, backoff="soon")}, "has 'soon', which is not a duration"),
        ({"retry": Retry(2, on=["ValueError"])}, "is not an exception"),
        ({"image": "Python 3.11"}, "is not an image name"),
        ({"schedule": "every day"}, "is not a cron expression"),
        ({"schedule": "0 25 * * *"}, "has '25' as its hour, which runs from 0 to 23"),
        ({"schedule": Schedule("@daily", timezone="Berlin")}, "not a time zone. Did you mean 'Europe/Berlin'"),
        ({"env": {"TOKEN": Secret("My_Secret", "key")}}, "is not a Kubernetes name"),
        ({"volumes": {"data": Volume.empty()}}, "is not an absolute path"),
        ({"labels": {"team": "a b"}}, "is not a label value"),
        ({"annotations": {"note": "{{workflow.name}}"}}, "which the cluster would expand"),
        ({"name": "Has_Capitals"}, "is not a Kubernetes name"),
        ({"name": "x" * 64}, "has 64 characters, and at most 63 fit"),
        ({"name": "x" * 53, "schedule": "@daily"}, "at most 52 fit"),
        ({"after": []}, "is for an op or a call"),
        ({"envs": {}}, "Use env"),
    ],
)
def test_bad_settings(settings, pattern):
    line = inspect.currentframe().f_lineno + 1
    with Workflow(**settings) as wf:
        number(number())
    [problem] = problems_of(wf)
    assert re.search(pattern, problem.message), problem.message
    assert problem.line == line


def test_an_empty_workflow():
    assert "has no steps" in problems_of(Workflow())[0].message


def test_a_step_that_was_never_added():
    first = Step("first", number)
    wf = Workflow()
    wf.add([Step(name, number, {"x": first.outputs.parameters["result"]}) for name in ("second", "third")])
    [problem] = problems_of(wf)
    assert "is used, but was never added" in problem.message


def test_wrong_inputs_of_a_run_join_the_report():
    @workflow
    def flow(count: int, data: Path, rate: float) -> None:
        train(data, number(count) * rate)

    with pytest.raises(WorkflowError) as caught:
        flow.run({"count": "3", "data": Path("absent"), "rte": 1})
    assert [re.sub(r"/\S+", "...", problem.message) for problem in caught.value.problems] == [
        "The input 'count' is str '3', not int.",
        "The input 'data' is given ... which does not exist. Relative paths start at the current folder.",
        "The workflow has no input 'rte'. Did you mean 'rate'?",
    ]


@pytest.mark.parametrize(
    ("misuse", "advice"),
    [
        (lambda ref: 1 if ref else 0, "when"),
        (lambda ref: [item for item in ref], "each"),  # noqa: C416
        (len, "map"),
        (lambda ref: f"{ref}", "fmt"),
        (lambda ref: range(ref[0]), "argo_range"),
        (lambda ref: ~(ref[0] > 1), "not_"),
    ],
)
def test_a_reference_refuses_to_pass_for_its_value(misuse, advice):
    with Workflow(), pytest.raises(WorkflowError, match=advice) as caught:
        misuse(number.map([1]))
    assert caught.value.problems[0].file == __file__


def test_correct_programs_give_none():
    with Workflow() as wf:
        ratio(number())
        number(anything(text()))
        nested({"a": [number(), None], "b": []})
        pick(text("fast"))
        optional = maybe()
        with when(optional != None):  # noqa: E711
            inside = number(optional)
        ratio(merge(inside, default=0.5))
        ratio(loop(ratio, 0, until=lambda x: x > 1, limit=3))
    assert wf.validate() is None


NAMES = ["_My_Step", "my_step", "if_", "y", "训练", "推理", "a" * 200, "a" * 199 + "b", "next", "main", "_1st"]


def test_derived_names_are_valid_and_distinct(backend):
    ops = "".join(
        f"@op\ndef {name}({name}: int) -> {{{name!r}: int}}:\n    return {{{name!r}: {name} + 1}}\n" for name in NAMES
    )
    write("other.py", "from sugarflow import op\n@op\ndef y(y: int) -> int:\n    return -y\n")
    calls = ", ".join(f"{name}(训练_in + {at})[{name!r}]" for at, name in enumerate(NAMES))
    flow = (
        f"@workflow\ndef 流程(训练_in: int) -> {{'结果': list[int]}}:\n    return {{'结果': [{calls}, other.y(1)]}}\n"
    )
    path = write("My Flow.v2.py", f"import other\nfrom sugarflow import op, workflow\n{ops}{flow}")
    assert run_file(backend, path, "-p", "训练_in=0") == {"结果": [*range(1, len(NAMES) + 1), -1]}


def test_the_command_reports_as_text_or_json():
    flow = """
        from sugarflow import Workflow, op

        @op(cpu="lots")
        def add(a: int) -> int: ...

        with Workflow() as wf:
            add("1")
    """
    path = write("flow.py", flow)
    report = sugarflow("validate", path, code=2).stdout.splitlines()
    assert [line.split()[0] for line in report] == ["Workflow", "flow.py:3", "flow.py:7"]
    problems = json.loads(sugarflow("validate", path, "--json", code=2).stdout)["problems"]
    assert [(problem["file"], problem["line"]) for problem in problems] == [
        (str(path.absolute()), 3),
        (str(path.absolute()), 7),
    ]
    write(path, flow.replace('"lots"', "1").replace('"1"', "1"))
    assert json.loads(sugarflow("validate", path, "--json").stdout) == {"problems": []}


def test_is_none_on_a_reference_is_reported_and_on_a_plain_value_is_not():
    @workflow
    def optional(limit: int | None = None, kept: int | None = None) -> int:
        found, kept = maybe(), None
        result = maybe()
        if limit is None or kept is None:
            limit = 100
        return number(limit if result is not None else found)

    with pytest.raises(WorkflowError) as caught:
        optional.validate()
    assert [problem.message.split()[0] for problem in caught.value.problems] == ["`limit`", "`result`"]


def test_a_misused_reference_hides_no_problem_of_another_workflow():
    write(
        "two.py",
        """
        from sugarflow import op, workflow

        @op
        def same(n: int) -> int: return n

        @workflow
        def first(n: int) -> int: return same(int(f"{n}"))

        @workflow
        def second() -> int: return same("x")
        """,
    )
    problems = json.loads(sugarflow("validate", "two.py", "--json", code=2).stdout)["problems"]
    assert [problem["line"] for problem in problems] == [7, 10]


def test_a_type_that_only_checkers_know_is_a_problem_at_its_op():
    @dataclass
    class Priced:
        price: Money

    @op
    def pay(amounts: list[Money], other: Money | None = None) -> Priced: ...

    with Workflow() as wf:
        pay([])
    with pytest.raises(WorkflowError) as caught:
        wf.validate()
    said = [str(problem) for problem in caught.value.problems]
    assert len(said) == 3
    assert all("pay()" in text and "'Money' is not defined" in text and "TYPE_CHECKING" in text for text in said)
