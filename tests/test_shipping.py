"""What ships with an op. Local workers run the shipped code, so most of this needs no cluster."""

import ast
import sys
from importlib import import_module
from pathlib import Path
from textwrap import dedent

import pytest
from support import python, sugarflow, write

from sugarflow import Workflow, WorkflowError
from sugarflow._ops.requirements import requirements_of

SECRET = "s3cr3t-of-the-laptop"
HEAD = "from sugarflow import Workflow, catch, each, op, successes\n"


@pytest.fixture(autouse=True)
def importable(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def load(source, **helpers):
    """The op `probe` of a new module, and a workflow that calls it."""
    for name, text in helpers.items():
        write(f"{name}.py", text)
    write("flow.py", HEAD + dedent(source))
    return with_workflow(import_module("flow").probe)


def with_workflow(probe, **settings):
    with Workflow("probe", **settings) as wf:
        wf.output("result", probe())
    return probe, wf


def returning(expression):
    return f"\n@op\ndef probe() -> str:\n    return repr({expression})\n"


def problems(wf):
    with pytest.raises(WorkflowError) as caught:
        wf.to_yaml()
    return str(caught.value)


HELPERS = {
    "registry": "TABLE = {}\nRATE = 1\ndef register(fn):\n    TABLE[fn.__name__] = 1\n    return fn\n"
    "def set_rate(rate):\n    global RATE\n    RATE = rate\ndef rate():\n    return RATE\n",
    "plugin": "from registry import register\n@register\ndef extra(): ...\n",
}
SAME = {
    "rebinding": ("N = 1\nN += 2\nM = N\nN = 9", "(N, M)"),
    "items": ("T = {}\nT['a'] = 1\nT.update(b=2)\ndel T['a']", "T"),
    "loop": ("T = []\nfor n in range(3):\n    T.append(n)", "T"),
    "alias": ("T = {'db': {}}\npart = T['db']\npart['port'] = 1", "T"),
    "pop for its value": ("Q = [1, 2, 3]\nFIRST = Q.pop(0)", "Q"),
    "next": ("import itertools\nIDS = itertools.count()\nA = next(IDS)\nB = next(IDS)", "B"),
    "draws": ("import random\nR = random.Random(1)\nA = R.random()\nB = R.random()", "B"),
    "shuffle": ("import random\nXS = list(range(9))\nrandom.Random(1).shuffle(XS)", "XS"),
    "seed": ("import random\nrandom.seed(4)\nA = random.random()\nB = random.random()", "B"),
    "global": ("N = 1\ndef setup():\n    global N\n    N = 2\nsetup()", "N"),
    "global only": ("def setup():\n    global N\n    N = 2\nsetup()", "N"),
    "function for its value": ("T = []\ndef add(x):\n    T.append(x)\n    return x\nA = add(1)", "T"),
    "argument": ("T = []\ndef fill(xs):\n    xs.append(1)\nfill(T)", "T"),
    "method": ("class C:\n    n = 0\n    def up(self):\n        self.n += 1\nc = C()\nA = c.up()\nc.up()", "c.n"),
    "class method": ("class C:\n    n = 0\n    @classmethod\n    def up(cls):\n        cls.n += 1\nC.up()", "C.n"),
    "decorator": ("T = []\ndef note(f):\n    T.append(f.__name__)\n@note\ndef a(): ...", "T"),
    "subclasses": (
        "class B:\n    all = []\n    def __init_subclass__(cls):\n        B.all.append(cls.__name__)\nclass C(B): ...",
        "B.all",
    ),
    "class body": (
        "class C:\n    a = 1\n    b = a + 1\n    @property\n    def p(self): ...\n    @p.setter\n    def p(s, v): ...",
        "C.b",
    ),
    "dispatch": (
        "from functools import singledispatch\n@singledispatch\ndef f(x): return 0\n"
        "@f.register\ndef _(x: int): return 1",
        "f(5)",
    ),
    "library setting": ("import csv\nfrom csv import register_dialect\nregister_dialect('x')", "csv.list_dialects()"),
    "context": ("import decimal\ndecimal.getcontext().Emin = -999", "decimal.getcontext().Emin"),
    "helper's attribute": ("import registry\nregistry.RATE = 3", "registry.rate()"),
    "helper's function": ("from registry import rate, set_rate\nset_rate(4)", "rate()"),
    "helper's table": ("import registry\nfrom registry import TABLE\nTABLE['a'] = 1", "registry.TABLE"),
    "plug-in": ("import plugin\nfrom registry import TABLE", "TABLE"),
    "star": ("from registry import *", "rate()"),
    "fallback": ("try:\n    import no_such as lib\nexcept ImportError:\n    lib = None", "lib"),
    "one line": ("A = 1; B = 'é'; C = 3", "(B, C)"),
    "walrus": ("if (N := 4) > 1:\n    pass", "[N * n for n in range(2)]"),
    "cache": ("SEEN = {}\ndef get():\n    return SEEN.setdefault('a', 1)", "get()"),
    "helpers of workflows": (
        "@op\ndef inverse(n: int) -> float:\n    return 1 / n",
        "(successes(catch(inverse).map([0, 2])), each(lambda n: n + 1, [1]))",
    ),
}


@pytest.mark.parametrize(("setup", "expression"), SAME.values(), ids=SAME)
def test_a_step_gives_what_the_function_gives(setup, expression):
    probe, wf = load(setup + returning(expression), **HELPERS)
    assert probe() == wf.run().result


DEFINITIONS = {
    "factory": """
        def make(n, names):
            def helper():
                return sorted(names) * n
            @op
            def probe(times: int = n + 1) -> str:
                return repr((helper(), times))
            return probe
        probe = make(2, {"a", "b"})
    """,
    "loop": """
        def make():
            found = []
            for n in range(3):
                @op
                def probe(k: int = n) -> str:
                    return repr(k)
                found.append(probe)
            return found
        probe = make()[1]
    """,
    "decorated": """
        import functools
        def twice(fn):
            @functools.wraps(fn)
            def wrapper(*args, **kwargs):
                return fn(*args, **kwargs) * 2
            return wrapper
        @op(retry=1)
        @twice
        def probe() -> str:
            return "a"
    """,
    "static": """
        class Steps:
            WORD = "a"
            @staticmethod
            @op
            def probe() -> str:
                return Steps.WORD
        probe = Steps.probe
    """,
    "captured records": """
        import dataclasses, pydantic
        class Model(pydantic.BaseModel):
            n: int = 1
        @dataclasses.dataclass
        class Plain:
            n: int
            def __post_init__(self):
                self.double = self.n * 2
        def make(model, plain):
            @op
            def probe() -> str:
                return repr((model.model_dump(exclude_unset=True), plain.double))
            return probe
        probe = make(Model(n=2), Plain(3))
    """,
    "redefined": """
        @op
        def probe() -> str:
            return "first"
        first = probe
        @op
        def probe() -> str:
            return "second"
        probe = first
    """,
}


@pytest.mark.parametrize("source", DEFINITIONS.values(), ids=DEFINITIONS)
def test_each_way_to_define_an_op(source):
    probe, wf = load(source)
    assert probe() == wf.run().result


@pytest.mark.parametrize(
    ("setup", "expression", "said"),
    [
        ("N = 1\ndef setup():\n    global N\n    N = 2\n[setup][0]()", "N", "N was changed after"),
        ("A, B = {}, 1\nT = {}\nfor table in (A, T):\n    table['a'] = 1", "T", "T was changed after this line"),
        ("N = 1", "globals().get('N')", "globals() hides which names are needed"),
        ("import sys\nN = sys.argv[0]", "N", "reads the command line"),
        ("", "absent", "'absent' will not exist in the pod"),
    ],
)
def test_what_would_differ_is_a_problem(setup, expression, said):
    assert said in problems(load(setup + returning(expression))[1])


@pytest.mark.parametrize("change", ["N = 2", "T.update(a=1)", "registry.RATE = 2", "registry.set_rate(2)"])
def test_a_change_under_the_main_guard_is_a_problem(change):
    write("registry.py", HELPERS["registry"])
    guarded = f"if __name__ == '__main__':\n    {change}\n    with Workflow() as wf:\n        probe()\n    wf.run()\n"
    write("flow.py", f"{HEAD}import registry\nN = 1\nT = {{}}" + returning("(N, T, registry.rate())") + guarded)
    assert "pass it as an input" in python("flow.py", code=1).stderr


def test_a_change_that_main_makes_to_an_object_is_a_problem():
    source = """
        import logging, types
        from sugarflow import Workflow, op
        CONFIG, log = types.SimpleNamespace(rate=1), logging.getLogger("flow")
        @op
        def probe() -> int:
            log.info("probing")
            return CONFIG.rate
        def main():
            log.setLevel("INFO")
            CONFIG.rate = 2
            with Workflow() as wf:
                probe()
            wf.run()
        if __name__ == "__main__":
            main()
    """
    assert "1 problem:\n  flow.py:14  CONFIG is changed from here" in python(write("flow.py", source), code=1).stderr


def test_statements_that_only_look_at_a_name_stay_behind():
    source = """
        import json, logging, os
        from pathlib import Path
        T, OUT, log = {"a": 1}, Path("out"), logging.getLogger("flow")
        class Greeter:
            def greet(self):
                print("behind")
            def send(self, text): ...
        greeter = Greeter()
        print("behind", T.get("a"))
        OUT.write_text("behind")
        os.makedirs("behind")
        log.info("behind")
        behind = json.dumps(T)
        greeter.greet() if "behind" else None
        behind = greeter.greet()
        encoder = json.JSONEncoder()
        encoder.encode("behind")
        greeter.send("behind")
    """
    _, wf = load(dedent(source) + returning("(T, OUT, log, os, json, greeter)"))
    assert wf.to_yaml().partition("sugarflow's runtime")[0].count("behind") == 1  # In the method.


def test_no_value_from_this_machine_reaches_the_manifest(monkeypatch):
    monkeypatch.setenv("ANYTHING", SECRET)
    monkeypatch.setenv("API_KEY", "")
    write(".env", f"A={SECRET}\n")
    source = f"""
        import os
        from pathlib import Path
        import settings
        os.environ["API_KEY"] = "{SECRET}"
        UNUSED = "{SECRET}"
        VALUE, DOTENV = os.environ["ANYTHING"], Path(".env").read_text()
        @op
        def probe(given: str = VALUE) -> str:
            return VALUE + DOTENV + settings.VALUE + os.environ["API_KEY"]
    """
    assert SECRET not in load(source, settings="import os\nVALUE = os.environ['ANYTHING']\n")[1].to_yaml()


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("{'header': 'Bearer ' + os.environ['API_TOKEN']}", "the value of $API_TOKEN"),
        ("os.environ['API_TOKEN'].encode()", "the value of $API_TOKEN"),
        ("'postgresql://me:' + os.environ['PLAIN'] + '@db/x'", "a URL with a password"),
        ("os.environ", "only plain values are captured"),
    ],
)
def test_a_closure_over_a_secret_is_refused(monkeypatch, value, said):
    monkeypatch.setenv("API_TOKEN", SECRET)
    monkeypatch.setenv("PLAIN", SECRET[::-1])
    source = "import os\ndef make(value):\n    @op\n    def probe() -> str:\n        return repr(value)\n"
    report = problems(load(f"{source}    return probe\nprobe = make({value})")[1])
    assert said in report
    assert SECRET not in report


PRIVATE = [".env", "data/.env.local", "data/prod.env", ".git/config", "tools/pyvenv.cfg", "tools/lib/a.py", ".aws/keys"]


@pytest.mark.parametrize("pattern", [".", "**/*"])
def test_private_files_never_ship(pattern):
    for name in PRIVATE:
        write(name, SECRET + "\n")
    write("data/table.csv", "public,row\n")
    Path("data/link").symlink_to(Path(".aws/keys").resolve())
    probe, _ = load(returning("1"))
    text = with_workflow(probe, include=str(Path.cwd() / pattern))[1].to_yaml()
    assert "public,row" in text
    assert SECRET not in text


@pytest.mark.parametrize("name", PRIVATE)
def test_naming_a_private_file_is_a_problem(name):
    write("tools/pyvenv.cfg", "")
    path = write(name, SECRET).resolve()
    assert "never ships" in problems(with_workflow(load(returning("1"))[0], include=path)[1])


TEXT = '''
from sugarflow import op, workflow

def make(word):
    @op
    def probe() -> str:
        if word:
            return word + """é
    kept"""
        return ""
    return probe

@workflow
def flow() -> str:
    return make("a")()
'''


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.replace("    ", "\t").replace("\tkept", "    kept").encode(),
        ("# coding: latin-1" + TEXT).encode("latin-1"),
        TEXT.rstrip().encode(),
    ],
    ids=["CRLF", "BOM", "tabs", "coding line", "no final newline"],
)
def test_source_as_editors_save_it(saved):
    Path("flow.py").write_bytes(saved)
    assert import_module("flow").flow() == "aé\n    kept"


def test_a_file_a_module_and_the_command_line_render_the_same():
    write("src/shop/__init__.py", "")
    write("src/shop/prices.py", "RATE = 2\n")
    tail = "with Workflow() as wf:\n    probe()\nif __name__ == '__main__':\n    print(wf.to_yaml(), end='')\n"
    write("src/shop/flow.py", HEAD + "from shop import prices" + returning("prices.RATE") + tail)
    env = {"PYTHONPATH": str(Path("src").resolve())}
    text = sugarflow("render", "src/shop/flow.py").stdout
    assert text == python("src/shop/flow.py", env=env).stdout == python("-m", "shop.flow", env=env).stdout
    assert str(Path.cwd()) not in text


def test_each_statement_of_a_module_is_parsed_once_however_many_ops_it_has(monkeypatch):
    source = "".join(f"N{n} = {n}\n@op\ndef op{n}() -> int:\n    return N{n}\n" for n in range(200))
    write("flow.py", HEAD + source)
    module, parsed, parse = import_module("flow"), [], ast.parse
    monkeypatch.setattr(ast, "parse", lambda text, *rest, **more: parsed.append(text) or parse(text, *rest, **more))
    with Workflow("many") as wf:
        for n in range(200):
            getattr(module, f"op{n}")()
    assert wf.to_yaml().count("N7 = 7") == 1
    assert sum(map(len, parsed)) < 2 * len(source)


def test_an_editable_install_ships_and_an_installed_package_does_not(monkeypatch):
    write("checkout/src/mine/__init__.py", "WORD = 'from the checkout'\n")
    write("site-packages/theirs.py", "WORD = 'from the index'\n")
    for folder in ("checkout/src", "site-packages"):
        monkeypatch.syspath_prepend(Path(folder).resolve())
    probe, _ = load("import mine, theirs" + returning("(mine.WORD, theirs.WORD)"))
    text = with_workflow(probe, image="mine:1")[1].to_yaml()
    assert ("from the checkout" in text, "from the index" in text) == (True, False)


def test_an_op_without_source_is_a_problem():
    names = {"__name__": "made_up"}
    exec(HEAD + returning("1"), names)
    assert "no source" in problems(with_workflow(names["probe"])[1])


def test_a_file_that_changed_after_it_was_imported_ships_as_imported():
    write("flow.py", HEAD + returning("'old'"))
    probe = import_module("flow").probe
    write("flow.py", HEAD + returning("'newer'"))
    assert with_workflow(probe)[1].run().result == "'old'"


def test_requirements_files_nest_and_keep_what_pip_needs():
    write("base/common.txt", "numpy>=2  # arrays\n-cpins.txt\n")
    write("base/pins.txt", "scipy==1.0\n")
    lines = "--index-url=https://${AUTH}@index.example/simple\n-r base/common.txt\n-e .\nSugarflow==0.1\n\n"
    Path("all.txt").write_text(lines + "a[b]==1 \\\n  --hash=sha256:00\n", encoding="utf-8-sig", newline="\r\n")
    assert requirements_of("all.txt", ".") == [
        "--index-url=https://${AUTH}@index.example/simple",
        "numpy>=2",
        "-c scipy==1.0",
        "a[b]==1 --hash=sha256:00",
    ]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (f"-i https://me:{SECRET}@index.example", "password or token"),
        (f"a @ https://files.example/a.whl?token={SECRET}", "password or token"),
        ("a @ file:///home/me/a", "a pod cannot install"),
        ("a-1.0-py3-none-any.whl", "a pod cannot install"),
        ("../sibling", "a pod cannot install"),
        ("numpy=1.0", "a pod cannot install"),
    ],
)
def test_requirements_that_cannot_go_to_a_pod(line, said):
    report = problems(with_workflow(load(returning("1"))[0], requirements=[line])[1])
    assert said in report
    assert SECRET not in report
