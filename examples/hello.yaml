apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: hello-
  labels:
    sugarflow/workflow: hello
spec:
  entrypoint: main
  arguments:
    parameters:
    - {name: name, value: world, description: 'name: str'}
  templates:
  - name: main
    inputs:
      parameters:
      - {name: name}
    dag:
      tasks:
      - name: greet
        template: greet
        arguments:
          parameters:
          - {name: sf-step, value: /greet.c2940c64}
          - name: name
            value: |-
              {{=inputs.parameters['name'] startsWith '{"@":"' ? trimSuffix(trimPrefix(inputs.parameters['name'], '{"@":'), '}') : inputs.parameters['name'] startsWith '{"@' ? inputs.parameters['name'] : replace(toJson(inputs.parameters['name']), '$', '\\u0024')}}
    outputs:
      parameters:
      - name: greeting
        valueFrom:
          expression: 'let text = tasks[''greet''].outputs.parameters[''result'']; text matches ''^"([^\\\\]|\\\\["\\\\nt]|\\\\u0024|\\\\ud[89ab]..\\\\ud[c-f]..)*"$'' && text != ''"null"'' && !(text startsWith ''"{\\'') ? fromJSON(text) : ''{"@":'' + text + ''}'''
        description: 'greeting: str'
  - name: greet
    script:
      source: |
        # ¦file hello.py
        from sugarflow import Workflow, op

        @op
        def greet(name: str) -> str:
            return f"Hello, {name}!"
      image: python:3.14-slim
      volumeMounts:
      - {name: sugarflow, mountPath: /sugarflow}
      env:
      - name: SUGARFLOW_POD_SPEC
        value: '{"settings":{"image":"python:3.14-slim"},"op":{"name":"greet","target":"hello:greet","digest":"b6be70409241ea23","inputs":{"name":["str"]},"result":["str"],"fields":false,"positional":[]},"inputs":{"name":"name"},"outputs":{"result":"result"},"budgets":{"result":65536}}'
      - {name: SUGARFLOW_POD_RUN, value: '{{workflow.name}} {{workflow.uid}} {{workflow.uid}}'}
      - {name: SUGARFLOW_POD_STEP, value: '{{inputs.parameters.sf-step}}'}
      - {name: SUGARFLOW_POD_INDEX, value: ''}
      - {name: SUGARFLOW_POD_IN_name, value: '{{inputs.parameters.name}}'}
      command: [python3, '-u', '-c', 'from os import environ as e; exec(e.pop(''SUGARFLOW_LENT'', '''') or e.pop(''SUGARFLOW_START''))']
    inputs:
      parameters:
      - {name: sf-step}
      - {name: name}
      artifacts:
      - name: name-0
        path: /sugarflow/in-name-0
        optional: true
        archive:
          none: {}
        mode: 493
        recurseMode: true
        s3:
          key: |-
            {{=split(get(split(inputs.parameters['name'], '{"@at":"'), 1) ?? '', '"')[0]}}
    outputs:
      parameters:
      - name: sf-record
        valueFrom:
          path: /sugarflow/out/sf-record.json
          default: 'null'
      - {name: result, valueFrom: {path: /sugarflow/out/result.json}}
      artifacts:
      - name: result
        path: /sugarflow/out/result
        optional: true
        archive:
          none: {}
        s3:
          key: sugarflow/{{workflow.uid}}{{inputs.parameters.sf-step}}/result
    volumes:
    - {name: sugarflow, emptyDir: {}}
  podSpecPatch: |
    # sugarflow's runtime. It is the same for every workflow.
    containers:
    - name: main
      env:
      - name: SUGARFLOW_START
        value: |
          import os, sys
          top = "/sugarflow/runtime"
          os.makedirs(top + "/sugarflow/_runtime")
          # The largest module is compiled first, so that the others reuse that memory.
          files = {"__init__": "from ._runtime import values as _, shim; globals().update(shim.NAMES); del shim"}
          files["_runtime/__init__"] = ""
          for name in [name for name in os.environ if name.startswith("SUGARFLOW_RUNTIME_")]:
              files["_runtime/" + name[18:]] = os.environ.pop(name)
          for name, text in files.items():
              with open(top + "/sugarflow/" + name + ".py", "w") as file:
                  file.write(text)
          sys.path[:] = [top, *filter(None, sys.path)]
          os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [top, os.environ.get("PYTHONPATH")]))
          # Most pods import the runtime once, so saving its bytecode would only cost time.
          sys.dont_write_bytecode, as_given = True, sys.dont_write_bytecode
          from sugarflow._runtime.pod import main
          sys.dont_write_bytecode = as_given
          main(sys.argv[-1])
      - name: SUGARFLOW_RUNTIME_api
        value: |
          """The names that an op's body uses."""

          from __future__ import annotations

          from typing import TYPE_CHECKING, Any, Generic, TypeVar

          from .declaring import NamedTuple

          if TYPE_CHECKING:
              from pathlib import Path

          T_co = TypeVar("T_co", covariant=True)


          class TransientError(Exception):
              """A failure worth another attempt. In `Retry(on=...)` it also stands for a lost pod or worker."""


          class FatalError(Exception):
              """A failure that is never retried."""


          class Failure(NamedTuple):
              """Why a step failed."""

              step: str
              error_type: str
              message: str


          class Outcome(Generic[T_co]):
              """What a step under `catch` gives: its value if `ok`, else its `failure`."""

              def __init__(self, ok: bool, value: Any = None, failure: Failure | None = None) -> None:
                  self.ok = ok
                  self.failure = failure
                  self._value: T_co = value

              @property
              def value(self) -> T_co:
                  if not self.ok:
                      raise ValueError(f"this Outcome has no value, since its step failed: {self.failure}")
                  return self._value

              def __eq__(self, other: object) -> bool:
                  return isinstance(other, Outcome) and vars(self) == vars(other)

              def __repr__(self) -> str:
                  return f"Outcome(ok=True, value={self._value!r})" if self.ok else f"Outcome(ok=False, failure={self.failure})"


          class Context(NamedTuple):
              """Where an op is running. Attempts count from 1. `status` and `failures` are for an `on_exit` op."""

              run: str
              step: str
              attempt: int
              idempotency_key: str
              status: str = "Running"
              failures: tuple[Failure, ...] = ()
              paths: dict[str, str] | None = None

              def volume(self, mount_path: str) -> Path:
                  """Where a volume of `volumes=` is: its mount path in a pod, and a folder in a local run."""
                  from pathlib import Path

                  if self.paths is not None and mount_path not in self.paths:
                      raise FatalError(
                          f"this step has no {mount_path or 'checkpoint'}. "
                          f"Give it one with {'volumes' if mount_path else 'checkpoint'}="
                      )
                  return Path(mount_path if self.paths is None else self.paths[mount_path])

              @property
              def checkpoint(self) -> Path:
                  """A folder that outlives failed attempts and resumes, for a step with `checkpoint=`."""
                  return self.volume("")


          # Not a context variable, so that threads which an op starts see it too.
          running: list[Context] = []


          def context() -> Context:
              """Describe the step that is running. In an op called as a plain function, a step of no run."""
              if running:
                  return running[-1]
              from os import urandom

              return Context("", "", 1, urandom(16).hex())
      - name: SUGARFLOW_RUNTIME_attempt
        value: |
          """One attempt of one op: decode its inputs, call it in a fresh folder, encode its outputs."""

          from __future__ import annotations

          import os
          import time
          from types import AsyncGeneratorType, CoroutineType
          from typing import Any, Callable, Iterator

          from . import api
          from .blobs import Blobs
          from .data import Data, digest
          from .plan import Op
          from .records import Record, error_of
          from .setup import Setup
          from .values import STREAMS, Decoder, Encoder, Mismatch, existing


          class InputError(api.FatalError):
              """An input does not match the op's signature."""


          class OutputError(TypeError):
              """A result does not match the op's signature."""


          class Attempts:
              """Runs attempts of `op` one after another, in folders under `scratch`."""

              def __init__(
                  self,
                  op: Op,
                  setup: Setup,
                  function: Callable[[], Any],
                  find_class: Callable[[str], Any],
                  blobs: Blobs,
                  scratch: str,
                  clock: Callable[[bool], object] = bool,
              ) -> None:
                  """`clock` hears when the op's own running time starts and ends."""
                  self.op, self.function, self.blobs, self.scratch, self.clock = op, function, blobs, scratch, clock
                  self.setup = setup
                  self.decoder = Decoder(find_class, blobs, self._get_path)
                  self.encoder = Encoder(find_class, self._put_path, blobs.put_items, self._folder)
                  self.ending = setup.get("status", "Running"), tuple(api.Failure(*it) for it in setup.get("failures", ()))
                  self.work = os.path.join(scratch, "work")
                  self.files = 0
                  os.makedirs(self.work)
                  if setup.get("sidecar"):
                      from .commands import sidecar

                      sidecar[:] = [setup["sidecar"]]

              def run(self, args: dict[str, Data], step: str, key: str, checkpoint: str = "") -> Record:
                  """`checkpoint` names the step's folder among those of the run."""
                  record: Record = {"started": time.time()}
                  setup, paths = self.setup, self.setup.get("volumes", {})
                  if checkpoint:
                      paths = {**paths, "": os.path.join(setup["checkpoints"], checkpoint)}
                  api.running.append(api.Context(setup["run"], step, setup["attempt"], key, *self.ending, paths))
                  try:
                      self._enter_fresh_folder()
                      if checkpoint:
                          os.makedirs(paths[""], exist_ok=True)
                      record["outputs"] = self._call_elsewhere(args) if "executor" in self.op else self._call(args)
                      if checkpoint:
                          remove_tree(paths[""])
                  except KeyboardInterrupt:
                      raise
                  except BaseException as error:
                      self.clock(False)
                      record["error"] = getattr(error, "reported", None) or error_of(error, secrets=setup.get("secrets", ()))
                  finally:
                      api.running.pop()
                  record["finished"] = time.time()
                  return record

              def _call_elsewhere(self, args: dict[str, Data]) -> dict[str, Data]:
                  from .executor import call_elsewhere

                  return call_elsewhere(self, args)

              def _enter_fresh_folder(self) -> None:
                  try:
                      os.chdir(self.work)
                      used = self.files or os.listdir()
                  except OSError:  # The attempt before this one removed it.
                      used = True
                  if used:
                      os.chdir(self.scratch)
                      remove_tree(self.work)
                      remove_tree(os.path.join(self.scratch, "inputs"))
                      os.mkdir(self.work)
                      os.chdir(self.work)
                      self.files = 0

              def _call(self, args: dict[str, Data]) -> dict[str, Data]:
                  op, function = self.op, self.function()
                  try:
                      values = {name: self.decoder.named(name, data, op["inputs"][name]) for name, data in args.items()}
                  except Mismatch as error:
                      raise InputError(f"the input {error}") from None
                  self.clock(True)
                  result = function(*[values.pop(name) for name in op["positional"] if name in values], **values)
                  if isinstance(result, CoroutineType):
                      import asyncio

                      result = asyncio.run(result)
                  if isinstance(result, AsyncGeneratorType):
                      result = _drain(result)
                  if op["result"][0] not in STREAMS:
                      self.clock(False)
                  try:
                      data = self.encoder.named("result", result, op["result"])
                  except Mismatch as error:
                      raise OutputError(f"{op['name']}() does not match its return annotation: {error}") from None
                  self.clock(False)
                  if op["fields"] and data.get("@more"):
                      raise OutputError(f"the result's {', '.join(data['@more'])} would be lost. Declare it as a field")
                  if op["fields"]:
                      return {field: data[field] for field in op["result"][2]}
                  return {} if op["result"] == ["None"] else {"result": data}

              def _folder(self) -> str:
                  self.files += 1
                  return os.path.join(self.scratch, "inputs", str(self.files))

              def _get_path(self, data: Data) -> Any:
                  from pathlib import Path

                  from .files import get_path

                  return Path(get_path(self.blobs, data, self._folder()))

              def _put_path(self, path: str) -> Data:
                  from .files import put_path

                  return put_path(self.blobs, existing(path))


          def _drain(items: Any) -> Iterator[Any]:
              import asyncio

              loop = asyncio.new_event_loop()
              try:
                  while True:
                      yield loop.run_until_complete(items.__anext__())
              except StopAsyncIteration:
                  loop.run_until_complete(loop.shutdown_asyncgens())
              finally:
                  loop.close()


          def remove_tree(top: str) -> None:
              """Remove a folder, also if an op made parts of it read-only."""
              import shutil

              shutil.rmtree(top, ignore_errors=True)
              for folder, folders, _ in os.walk(top):
                  for path in [folder] + [os.path.join(folder, name) for name in folders]:
                      if not os.path.islink(path):
                          os.chmod(path, 0o700)
              shutil.rmtree(top, ignore_errors=True)


          def leave(code: int) -> None:
              """End this process, without waiting for threads or children that an op left running."""
              import _thread
              import atexit
              import sys

              def give_up() -> None:
                  time.sleep(10)
                  os._exit(code)

              try:
                  if atexit._ncallbacks():  # Loggers and experiment trackers flush there.
                      _thread.start_new_thread(give_up, ())
                      atexit._run_exitfuncs()
                  sys.stdout.flush()
                  sys.stderr.flush()
              finally:
                  os._exit(code)


          def checkpoint_of(origin: str, record: Record) -> str:
              """It does not depend on the code, so that a step that was mended goes on from where it was."""
              index = [part for part in record["step"].split("/") if part.isdigit()]
              return digest(f"{origin}{record['call']}{index}{sorted(record['inputs'].items())}")
      - name: SUGARFLOW_RUNTIME_blobs
        value: |
          """Files and large values, kept by the digest of their content as `<digest>/<name>`."""

          from __future__ import annotations

          import json
          import os
          import re
          from contextlib import suppress
          from hashlib import sha256
          from itertools import chain, islice
          from typing import IO, Any, Callable, Iterable, Iterator

          from .data import Data, digest, dumps, tag_of

          _REFERENCE = re.compile(r'\{"@(file|items|stored)":\[?"([0-9a-f]{32})"')


          class MissingData(Exception):
              """A value names content that is not there, or not as it was stored."""


          class _Hashing:
              def __init__(self, file: IO[bytes]) -> None:
                  self.file, self.hash = file, sha256()

              def write(self, chunk: bytes) -> int:
                  self.hash.update(chunk)
                  return self.file.write(chunk)


          def copy_file(source: str, target: Any) -> None:
              with open(source, "rb") as file:
                  for chunk in iter(lambda: file.read(1 << 20), b""):
                      target.write(chunk)


          def digest_of_file(path: str) -> str:
              with open(os.devnull, "wb") as nowhere:
                  copy_file(path, hashing := _Hashing(nowhere))
              return hashing.hash.hexdigest()[:32]


          def _parsed(file: IO[bytes], start: int, stop: int) -> Iterator[Data]:
              """Many lines at a time, since a call of the parser costs more than a short line."""
              next(islice(file, start, start), None)
              pieces = (json.loads(b"[%s]" % b",".join(lines)) for lines in iter(lambda: file.readlines(1 << 12), []))
              return islice(chain.from_iterable(pieces), max(stop - start, 0))


          class Blobs:
              """Writes to the folder `root`. Reads from there, and from the folders that `add_tree` found."""

              def __init__(self, root: str) -> None:
                  self.root = root
                  self.elsewhere: dict[str, str] = {}
                  self._whole: set[str] = set()

              def add_tree(self, top: str) -> None:
                  for folder, _, files in os.walk(top):
                      if any(not name.startswith(".") or not name.endswith(".partial") for name in files):
                          self.elsewhere[os.path.basename(folder)] = folder

              def path(self, key: str, what: str = "a large value") -> str:
                  folder = self.elsewhere.get(key) or os.path.join(self.root, key)
                  if not (re.fullmatch("[0-9a-f]{32}", key) and os.path.isdir(folder) and os.listdir(folder)):
                      raise MissingData(
                          f"{what} is not in the store (content {key}). It was removed, or it belongs to a rendered "
                          "manifest and was never uploaded: `sugarflow submit` uploads it."
                      )
                  return os.path.join(folder, min(os.listdir(folder)))

              def whole(self, key: str, what: str = "a large value") -> str:
                  """The path of content that still has its digest. So no stored value can hold itself, either."""
                  path = self.path(key, what)
                  if key not in self._whole and digest_of_file(path) != key:
                      raise MissingData(f"{what} is damaged in the store (content {key}). Run its step again, with rerun=.")
                  self._whole.add(key)
                  return path

              def put(self, name: str, write: Callable[[Any], object]) -> str:
                  """Keep what `write` writes. It appears whole or not at all."""
                  draft = os.path.join(self.root, "draft-" + os.urandom(8).hex())
                  # Argo Server will not list a folder that holds an index.html.
                  path = os.path.join(draft, re.sub(r"[^\w.-]|^\.+\Z", "_", name)[-60:].replace("index.html", "index_.html"))
                  os.makedirs(draft)
                  try:
                      with open(path, "wb") as file:
                          hashing = _Hashing(file)
                          write(hashing)
                      key = hashing.hash.hexdigest()[:32]
                      try:
                          os.rename(draft, os.path.join(self.root, key))
                      except OSError:
                          if not os.path.isdir(os.path.join(self.root, key)):
                              raise
                          with suppress(OSError):  # This mends a damaged copy. Windows refuses while that is being read.
                              os.replace(path, self.path(key))
                      return key
                  finally:
                      if os.path.exists(path):
                          os.remove(path)
                      if os.path.exists(draft):
                          os.rmdir(draft)

              def put_value(self, data: Data) -> Data:
                  return {"@stored": self.put("value.json", lambda file: file.write(dumps(data).encode()))}

              def put_items(self, items: Iterable[Data]) -> list[Data]:
                  """A list whose items are in a file, one to a line."""
                  count = 0

                  def write(file: IO[bytes]) -> None:
                      nonlocal count
                      for count, item in enumerate(items, 1):  # noqa: B007
                          file.write(dumps(item).encode() + b"\n")

                  key = self.put("items.jsonl", write)
                  return [{"@items": [key, count]}] if count else []

              def load(self, data: Data) -> Data:
                  """`data`, read from its file if it was stored."""
                  while type(data) is dict and "@stored" in data:
                      with open(self.whole(data["@stored"]), "rb") as file:
                          data = json.load(file)
                  return data

              def length(self, items: list[Data]) -> int:
                  return sum(item["@items"][1] if tag_of(item) == "@items" else 1 for item in items)

              def items(self, items: list[Data], start: int = 0, stop: int | None = None) -> Iterator[Data]:
                  """A slice of a list, lazily, opening only the files that hold it."""
                  at = 0
                  for item in items:
                      if stop is not None and at >= stop:
                          return
                      if type(item) is dict and "@items" in item:
                          key, count = item["@items"]
                          if at + count > start:
                              with open(self.whole(key), "rb") as file:
                                  yield from _parsed(file, max(start - at, 0), count if stop is None else stop - at)
                          at += count
                      else:
                          if at >= start:
                              yield item
                          at += 1

              def named_in(self, data: Data) -> set[str]:
                  """Every digest that `data` needs."""
                  found: set[str] = set()
                  pending = _REFERENCE.findall(dumps(data))
                  while pending:
                      kind, key = pending.pop()
                      if key not in found and kind != "file":
                          with open(self.path(key), encoding="ascii", errors="replace") as file:
                              pending += chain.from_iterable(map(_REFERENCE.findall, file))
                      found.add(key)
                  return found

              def reads_outside(self, data: Data) -> bool:
                  return type(data) in (list, dict) and any('{"@remote"' in piece for piece in self._text(data))

              def identity(self, data: Data) -> str:
                  """A digest of the value, whichever parts of it are stored."""
                  text = dumps(data)
                  if '{"@stored"' not in text and '{"@items"' not in text:
                      return digest(text)
                  total = sha256()
                  for piece in self._text(data):
                      total.update(piece.encode())
                  return total.hexdigest()[:32]

              def _text(self, data: Data) -> Iterator[str]:
                  data = self.load(data)
                  text = dumps(data)
                  if '{"@stored"' not in text and '{"@items"' not in text:
                      yield text
                  elif type(data) is list:
                      for index, item in enumerate(self.items(data)):
                          yield "," if index else "["
                          yield from self._text(item)
                      yield "]"
                  else:
                      for index, (key, item) in enumerate(data.items()):
                          yield ("," if index else "{") + dumps(key) + ":"
                          yield from self._text(item)
                      yield "}"
      - name: SUGARFLOW_RUNTIME_code
        value: |
          """Shipped source: its text form in a manifest, and how it is put where imports find it."""

          from __future__ import annotations

          import os
          import re
          import sys
          from binascii import a2b_base64
          from importlib import import_module
          from importlib.machinery import FileFinder, SourceFileLoader
          from typing import Any, Dict, List, Tuple

          Code = Dict[str, List[Tuple[int, str]]]
          ENCLOSING = "_enclosing_scope"  # The function that holds what was defined inside other functions.
          BINARY = " (base64)"  # Ends the name of a data file that is not plain text.
          EXECUTOR = "_executor/"  # The folder for the code of an op's executor.
          _LAZY_ANNOTATIONS = 0x1000000
          _BAR = "\u00a6"


          def to_text(code: Code, *, lines: bool) -> str:
              """A bar splits each pair of characters that Argo or Kubernetes would expand, and escapes what YAML cannot show."""
              parts = []
              for name, pieces in code.items():
                  parts.append(f"# {_BAR}file {_guard(name)}\n")
                  parts += [(f"# {_BAR}line {line}\n" if lines else "") + _guard(text) for line, text in pieces]
              return "".join(parts)


          def _guard(text: str) -> str:
              text = re.sub(r"(?<=[{])(?=[{])|(?<= )(?=\n)", _BAR, text.replace(_BAR, _BAR * 2))
              text = re.sub("[^\n -~]", lambda found: _shown(found[0]), text)
              # The kubelet also garbles a letter outside ASCII that follows a dollar sign.
              return re.sub(r"[$](?=[($]|[^\0-~])", _BAR + "$ ", text)


          def _shown(letter: str) -> str:
              """Tested here, since a pattern with these ranges takes 3 ms to compile."""
              return letter if "\xa0" <= letter <= "\u2027" or "\u202a" <= letter <= "\ud7ff" else f"{_BAR}{ord(letter):x};"


          def _unguard(text: str) -> str:
              escape = f"{_BAR}(?:([0-9a-f]+);|([$]) |({_BAR}?))"
              return re.sub(escape, lambda it: chr(int(it[1], 16)) if it[1] else it[2] or it[3], text)


          def from_text(text: str) -> Code:
              code: Code = {}
              parts = re.split(f"(?m)^# {_BAR}(file|line) (.*)\n", text)
              for kind, detail, body in zip(parts[1::3], parts[2::3], parts[3::3]):
                  detail, body = _unguard(detail), _unguard(body)
                  if kind == "file":
                      pieces = code.setdefault(detail, [])
                  if body:
                      pieces.append((int(detail) if kind == "line" else 0, body))
              return code


          def source_of(pieces: list[tuple[int, str]]) -> str:
              """The pieces of one file, each on the line where the user wrote it."""
              parts, at = [], 1
              for line, text in pieces:
                  parts.append("\n" * (line - at) + text)
                  at = max(at, line) + text.count("\n")
              return "".join(parts)


          def install(code: Code, origins: dict[str, str], folder: str) -> None:
              """Make shipped code importable, here and in child processes. Tracebacks name the files in `origins`."""

              class Loader(SourceFileLoader):
                  def get_code(self, fullname: str) -> Any:
                      name = os.path.relpath(self.path, folder).replace(os.sep, "/")
                      # The client's Python defers annotations, so they may name what an older one cannot evaluate.
                      flags = _LAZY_ANNOTATIONS if sys.version_info[:2] < (3, 14) else 0
                      return compile(self.get_data(self.path), origins.get(name, self.path), "exec", flags, dont_inherit=True)

              def finder(path: str) -> FileFinder:
                  if not (path + os.sep).startswith(folder + os.sep) or os.path.isfile(path):
                      raise ImportError(path)
                  return FileFinder(path, (Loader, [".py"]))

              for name, pieces in code.items():
                  os.makedirs(os.path.dirname(os.path.join(folder, name)), exist_ok=True)
                  path, binary, _ = name.partition(BINARY)
                  if top := re.fullmatch(r"(\w+)(/__init__)?\.py", path):
                      sys.modules.pop(top[1], None)  # The user's `queue.py` goes before one that the runtime has imported.
                  with open(os.path.join(folder, path), "wb") as file:
                      file.write(a2b_base64(source_of(pieces)) if binary else source_of(pieces).encode())
              sys.path_hooks.insert(0, finder)
              sys.path.insert(0, folder)
              os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))


          _found: dict[str, Any] = {}


          def find(address: str) -> Any:
              """The function or class at "module:qualified.name"."""
              if address not in _found:
                  module_name, _, name = address.partition(":")
                  found: Any = import_module(module_name)
                  _, inner, name = name.rpartition("<locals>.")
                  first, *rest = name.split(".")
                  if inner and module_name not in _found:
                      _found[module_name] = getattr(found, ENCLOSING, dict)()
                  found = _found[module_name][first] if inner and first in _found[module_name] else getattr(found, first)
                  for part in rest:
                      found = getattr(found, part)
                  _found[address] = found
              return _found[address]
      - name: SUGARFLOW_RUNTIME_data
        value: |
          """Data: a value as JSON, in which a key that starts with "@" tags what JSON lacks. See docs/architecture.md."""

          from __future__ import annotations

          import json
          from hashlib import sha256
          from typing import Any, List

          Data = Any
          Shape = List[Any]  # An annotation as plain data, such as ["list", ["int"]].

          _encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


          def dumps(data: Data) -> str:
              # For anything but text, `json` first builds an encoder, which takes twenty times as long as writing an int.
              return str(data) if type(data) is int else _encode(data)


          def digest(text: str) -> str:
              return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32]


          def tag_of(data: Data) -> str:
              """The tag of `data`, or "" if it is plain JSON."""
              if type(data) is dict:
                  for key in data:
                      return key if key[:1] == "@" else ""
              return ""


          def dict_of(pairs: list[list[Data]]) -> Data:
              if all(type(key) is str and key[:1] != "@" for key, _ in pairs):
                  return dict(pairs)
              return {"@dict": pairs}


          def describe(shape: Shape) -> str:
              """The annotation that a shape stands for."""
              kind, *rest = shape
              if kind == "union":
                  return " | ".join(map(describe, rest))
              if kind == "Path":
                  return "Artifact(str)" if rest else kind
              if kind == "object" and rest[1] == "pickle":
                  return f"Pickled[{class_name(rest[0])}]"
              if kind == "field":
                  return f"{class_name(rest[0])}.{rest[1]}"
              if kind == "Literal":
                  return f"Literal[{', '.join(map(repr, rest))}]"
              if kind in ("record", "TypedDict") and not rest[0]:
                  return "{" + ", ".join(f"{key!r}: {describe(field)}" for key, field in rest[1].items()) + "}"
              if kind in ("record", "TypedDict", "Enum", "recursive", "object"):
                  return class_name(rest[0])
              if kind == "tuple...":
                  return f"tuple[{describe(rest[0])}, ...]"
              return f"{kind}[{', '.join(map(describe, rest))}]" if rest else str(kind)


          def class_name(address: str) -> str:
              """The bare name in an address such as "package.module:Outer.Inner"."""
              return address.rpartition(":")[2].rpartition(".")[2]
      - name: SUGARFLOW_RUNTIME_declaring
        value: |
          """Stand-ins for two bases of `typing`. The real ones load `ast` and compile each annotation at every start."""

          from collections import namedtuple
          from typing import TYPE_CHECKING

          if TYPE_CHECKING:
              from typing import NamedTuple as NamedTuple
              from typing import TypedDict as TypedDict
          else:

              class TypedDict:
                  """Only type checkers read these classes."""

                  def __init_subclass__(cls, total: bool = True) -> None: ...

              class _Fields(type):
                  def __new__(cls, name: str, bases: tuple, body: dict) -> type:
                      fields = list(body["__annotations__"])  # Needs `from __future__ import annotations`.
                      base = namedtuple(name, fields, defaults=[body.pop(field) for field in fields if field in body])
                      return type(name, (base,), {**body, "__slots__": ()})

              NamedTuple = type.__new__(_Fields, "NamedTuple", (), {})
      - name: SUGARFLOW_RUNTIME_expressions
        value: |
          """Expressions over data: `[operation, *operands]`. They mean what Python means, and never run users' code."""

          from __future__ import annotations

          import operator
          import os
          import re
          from functools import reduce
          from typing import Any, Callable, Dict, Iterator

          from .blobs import Blobs
          from .data import Data, Shape, dict_of, digest, dumps, tag_of
          from .plan import Expr, pod_count, share
          from .protocol import BUCKET_SIZE
          from .values import ANY, Decoder, Encoder

          OPERATORS: dict[str, Callable[..., Any]] = {
              "+": operator.add,
              "-": operator.sub,
              "*": operator.mul,
              "/": operator.truediv,
              "//": operator.floordiv,
              "%": operator.mod,
              "**": operator.pow,
              "&": operator.and_,
              "|": operator.or_,
              "^": operator.xor,
              "==": operator.eq,
              "!=": operator.ne,
              "<": operator.lt,
              "<=": operator.le,
              ">": operator.gt,
              ">=": operator.ge,
          }
          _FUNCTIONS: dict[str, Callable[..., Any]] = {
              "inert": lambda text: _inert(text),
              "neg": operator.neg,
              "abs": abs,
              "not": operator.not_,
              "range": lambda *bounds: list(range(*bounds)),
              "slice": lambda items, *bounds: items[slice(*bounds)],
              "format": lambda value, conversion, spec: format(
                  {"r": repr, "s": str, "a": ascii}.get(conversion, _same)(value), spec
              ),
          }


          class LimitError(Exception):
              """A loop or a map went past a limit that the workflow set."""


          class Variables(Dict[str, Data]):
              """The variables of a run, an item or a turn. Those of a branch that was not taken are None."""

              __slots__ = ("index", "outer")

              def __init__(self, outer: Variables | None = None, index: tuple[int, ...] = ()) -> None:
                  self.outer, self.index = outer, index

              def __missing__(self, name: str) -> Data:
                  return None if self.outer is None else self.outer[name]


          def _inert(text: str) -> str:
              if re.search(r"[{][{]|[$]([($]|[^\0-~])|[\0-\x08\x0b\x0e-\x1f\x7f]", text):
                  raise ValueError(
                      f"Argo would change the text {text[:80]!r} on its way to an existing template. Pass it in a file"
                  )
              return text


          def _same(value: object) -> object:
              return value


          class _Opaque:
              """A file, record or enum member inside an expression, where its class may not exist."""

              def __init__(self, data: Data, evaluator: Evaluator) -> None:
                  self.data, self.evaluator = data, evaluator

              def _parts(self) -> dict[str, Any]:
                  return {key: self.evaluator.to_python(part) for key, part in self.data.items()}

              def __eq__(self, other: object) -> bool:
                  return isinstance(other, _Opaque) and self._parts() == other._parts()

              def __hash__(self) -> int:
                  return hash(tag_of(self.data))

              def __repr__(self) -> str:
                  (tag, name), *fields = self._parts().items()
                  if tag == "@record":
                      return f"{name}({', '.join(f'{key}={part!r}' for key, part in fields)})"
                  return f"{name}.{self.data['name']}" if tag == "@enum" else str(name[1])


          class _Encoder(Encoder):
              def convert(self, value: Any, shape: Shape) -> Data:
                  return value.data if isinstance(value, _Opaque) else super().convert(value, shape)


          class Evaluator:
              def __init__(self, blobs: Blobs) -> None:
                  self.blobs = blobs

              def to_python(self, data: Data) -> Any:
                  def opaque(data: Data) -> _Opaque:
                      return _Opaque(data, self)

                  return Decoder(_same, self.blobs, opaque, opaque).convert(data, ANY)

              def holds(self, expr: Expr, variables: Variables) -> bool:
                  return bool(self.to_python(self.evaluate(expr, variables)))

              def evaluate(self, expr: Expr, variables: Variables) -> Data:
                  kind = expr[0]
                  if kind == "var":
                      return variables[expr[1]]
                  if kind == "lit":
                      return expr[1]
                  if kind == "if":
                      return self.evaluate(expr[2] if self.holds(expr[1], variables) else expr[3], variables)
                  if kind == "each":
                      return list(self._each(expr, variables))
                  if kind == "length":
                      return self.zipped(expr[1:], variables)[0]
                  parts = [self.evaluate(part, variables) for part in expr[1:]]
                  if kind == "list":
                      return parts
                  if kind == "tuple":
                      return {"@tuple": parts}
                  if kind == "dict":
                      return dict_of([parts[at : at + 2] for at in range(0, len(parts), 2)])
                  if kind == "record":
                      return {"@record": parts[0], **dict(zip(parts[1::2], parts[2::2]))}
                  if kind == "remote":
                      return {"@remote": self.blobs.load(parts[0]), "credentials": parts[1]}
                  if kind == "buckets":
                      spans = [
                          share(pod, pod_count(len(parts[0]), parts[1]), len(parts[0]))
                          for pod in range(pod_count(len(parts[0]), parts[1]))
                      ]
                      return "".join(digest(dumps(parts[0][start:stop]))[:BUCKET_SIZE] for start, stop in spans)
                  if kind == "digest":
                      return self.blobs.identity(parts)
                  if kind in ("get", "attr"):
                      return self._part(kind, self.blobs.load(parts[0]), parts[1])
                  values = list(map(self.to_python, parts))
                  if kind == "fail":
                      raise (LimitError if values[0] == "LimitError" else ValueError)(values[1])
                  result = reduce(OPERATORS[kind], values) if kind in OPERATORS else _FUNCTIONS[kind](*values)
                  return _Encoder(_same, _same).convert(result, ANY)

              def zipped(
                  self, sources: list[Expr], variables: Variables
              ) -> tuple[int, Callable[[int, int], Iterator[tuple[Data, ...]]]]:
                  """The length that these lists share, and a way to read a slice of their rows."""
                  lists = [self._sequence(source, variables) for source in sources]
                  lengths = [len(items) if isinstance(items, range) else self.blobs.length(items) for items in lists]
                  if len(set(lengths)) > 1:
                      raise ValueError(f"the lists of a map must be equally long, but their lengths are {lengths}")

                  def rows(start: int, stop: int) -> Iterator[tuple[Data, ...]]:
                      return zip(
                          *(xs[start:stop] if isinstance(xs, range) else self.blobs.items(xs, start, stop) for xs in lists)
                      )

                  return lengths[0], rows

              def _sequence(self, source: Expr, variables: Variables) -> list[Data] | range:
                  if source[0] == "range":
                      return range(*(self.to_python(self.evaluate(bound, variables)) for bound in source[1:]))
                  data = self.blobs.load(self.evaluate(source, variables))
                  items = data["@tuple"] if tag_of(data) == "@tuple" else data
                  if type(items) is not list:
                      raise TypeError(f"a map needs a list, but got {dumps(data)[:80]}")
                  return items

              def _each(self, expr: Expr, variables: Variables) -> Iterator[Data]:
                  _, names, body, keep, *sources = expr
                  count, rows = self.zipped(sources, variables)
                  inner = Variables(variables)
                  for row in rows(0, count):
                      inner.update(zip(names, row))
                      if self.holds(keep, inner):
                          yield self.evaluate(body, inner)

              def _part(self, kind: str, data: Data, key: Data) -> Data:
                  tag = tag_of(data)
                  if kind == "attr" and tag in ("@file", "@remote"):
                      name = data[tag][1] if tag == "@file" else re.sub(r"^(http[^?#]*).*", r"\1", data[tag])
                      name = name.rstrip("/").rpartition("/")[2]
                      return dict(zip(("name", "stem", "suffix"), (name, *os.path.splitext(name))))[key]
                  if type(key) is str and type(data) is dict and tag in ("", "@record", "@enum"):
                      return data[key]
                  if type(key) is int and type(data) is list:
                      count = self.blobs.length(data)
                      if not -count <= key < count:
                          raise IndexError("list index out of range")
                      return next(self.blobs.items(data, key % count))
                  value, key = self.to_python(data), self.to_python(key)
                  if kind == "attr" and key.startswith("_"):
                      raise AttributeError(key)
                  return _Encoder(_same, _same).convert(getattr(value, key) if kind == "attr" else value[key], ANY)


          LEAVES = ("var", "lit", "local", "problem", "text")  # A plan has only the first two.


          def operands(expr: Expr) -> list[Expr]:
              """The first part of an "each" names its items, and is no operand."""
              return [] if expr[0] in LEAVES else expr[2 if expr[0] == "each" else 1 :]


          def leaves(expr: Expr) -> list[Expr]:
              """The free variables and literals of an expression, once for each place that they stand in."""
              if expr[0] in LEAVES:
                  return [expr]
              found, pending = [], [expr]
              while pending:
                  part = pending.pop()
                  if part[0] in LEAVES:
                      found.append(part)
                  elif part[0] == "each":
                      found += [it for it in leaves(["list", *operands(part)]) if it[0] != "var" or it[1] not in part[1]]
                  else:
                      pending += reversed(operands(part))
              return found


          def variables_in(expr: Expr) -> list[Any]:
              """The free variables of an expression, in order of use."""
              return list({leaf[1]: None for leaf in leaves(expr) if leaf[0] == "var"})
      - name: SUGARFLOW_RUNTIME_markers
        value: |
          """Signatures in dflow's spelling."""

          from __future__ import annotations

          from typing import Any, Dict, Mapping

          NO_DEFAULT: Any = object()


          class OPIO(Dict[str, Any]):
              """The inputs or outputs of an op in class form, by name."""


          class OPIOSign(Dict[str, Any]):
              """The signature of an op in class form: a type, `Parameter` or `Artifact` for each name."""


          class _Marker:
              def __init__(self, type: Any, default: Any) -> None:
                  self.type, self.default = type, default

              def __eq__(self, other: object) -> bool:
                  return type(other) is type(self) and vars(other) == vars(self)

              def __hash__(self) -> int:
                  return hash(repr(self.type))

              def __repr__(self) -> str:
                  return f"{type(self).__name__}({self.type!r}{f', default={self.default!r}' * (self.default is not NO_DEFAULT)})"


          class Artifact(_Marker):
              """A file or folder. `type` is `Path`, or a list or dict of them. The plain annotation means the same.

              dflow's options for how it is stored, such as `archive`, are accepted and have no effect.
              """

              def __init__(self, type: Any, optional: bool = False, **storage: object) -> None:
                  super().__init__(type, None if optional else NO_DEFAULT)
                  self.optional = optional


          class Parameter(_Marker):
              """A value, with a default if one is given. dflow's other options, such as `global_name`, have no effect."""

              def __init__(self, type: Any, default: Any = NO_DEFAULT, **ignored: object) -> None:
                  super().__init__(type, default)


          class BigParameter(Parameter):
              """A value that is pickled if sugarflow cannot carry its type."""


          def with_defaults(sign: Mapping[str, Any], given: Mapping[str, Any]) -> OPIO:
              defaults = {name: it.default for name, it in sign.items() if isinstance(it, _Marker)}
              return OPIO({**{name: default for name, default in defaults.items() if default is not NO_DEFAULT}, **given})
      - name: SUGARFLOW_RUNTIME_outbox
        value: |
          """What a pod leaves for Argo: a text for each output, and under its folder what belongs in the store."""

          from __future__ import annotations

          import json
          import os

          from . import wire
          from .blobs import Blobs
          from .data import Data
          from .protocol import RECORD
          from .records import Record


          class NoArtifactRepository(Exception):
              pass


          class Outbox:
              def __init__(self, folder: str, blobs: Blobs, key: str, place: str) -> None:
                  """An output goes under `key` + "/<name>" + `place`, which has the indices."""
                  self.folder, self.blobs, self.key, self.place = folder, blobs, key, place
                  self.files: dict[str, str] = {}
                  self.kept_under: dict[str, str] = {}  # By digest: a key that has it already.
                  self.pods = 1
                  for part in place.split("/"):
                      self.pods *= int(part.partition("of")[2] or 1)
                  with open("/var/run/argo/template", "rb") as file:  # Argo puts the namespace's repository there.
                      self.has_store = bool(set(json.load(file).get("archiveLocation", ())) - {"archiveLogs"})

              def packer(self, name: str, budget: int, below: str = "") -> wire.Packer:
                  """The pods of a map share the budget."""
                  room = budget // self.pods if self.has_store else wire.MAX_INLINE
                  return wire.Packer(self.blobs, f"{self.key}/{name}{self.place}{below}", room)

              def add(self, name: str, packer: wire.Packer, below: str = "") -> None:
                  if packer.files and not self.has_store:
                      raise NoArtifactRepository(
                          f"the output {name} holds files or is large, and this namespace has no artifact repository. "
                          "Set one up, such as the one in sugarflow's manifests/"
                      )
                  for key, path in packer.files.items():
                      self.files[f"{self.folder}/{name}{below}/{key}"] = path
                      self.kept_under[key.split("/")[-2]] = packer.key

              def steps(self, records: list[Record]) -> str:
                  """The records of the steps inside a group, with the outputs of each as the texts of parameters."""
                  for number, record in enumerate(records):
                      outputs = record.pop("outputs", None)
                      if outputs is not None and (self.has_store or not self.blobs.named_in(outputs)):
                          record["texts"] = {field: self._step_output(number, data) for field, data in outputs.items()}
                  packer = self.packer(RECORD, 1 << 15, "/list")
                  text = packer.value(records)
                  if packer.files and not self.has_store:
                      return self.steps([record for record in records if record.get("final")][:10]) if len(records) > 10 else "[]"
                  self.add(RECORD, packer, "/list")
                  return text

              def _step_output(self, number: int, data: Data) -> str:
                  needed = self.blobs.named_in(data) if type(data) in (list, dict) else ()
                  if not needed:
                      return wire.to_text(data)
                  keys = {self.kept_under.get(digest) for digest in needed}
                  if None in keys or len(keys) > 1:
                      packer = self.packer(RECORD, 1 << 30, f"/{number}")
                      packer.include(needed)
                      self.add(RECORD, packer, f"/{number}")
                      keys = {packer.key}
                  return wire.to_text({"@at": keys.pop(), **wire.facts_of(self.blobs.load(data), self.blobs), "@": data})

              def close(self, texts: dict[str, str]) -> None:
                  os.makedirs(self.folder, exist_ok=True)
                  for target, path in self.files.items():
                      os.makedirs(os.path.dirname(target), exist_ok=True)
                      if path.startswith(self.blobs.root):
                          os.link(path, target)
                      else:  # It came from the executor, whose files another user may not link to.
                          from shutil import copyfile

                          copyfile(path, target)
                  for name, text in texts.items():
                      with open(f"{self.folder}/{name}.json", "w", encoding="utf-8") as file:
                          file.write(text)
      - name: SUGARFLOW_RUNTIME_plan
        value: |
          """The plan: a workflow with its sugar gone, as plain data that every back end runs."""

          from __future__ import annotations

          from functools import lru_cache
          from typing import Any, Iterator, List, Literal, Mapping, Union

          from .data import Data, Shape, digest, dumps
          from .declaring import TypedDict

          Expr = List[Any]
          UNSEEN = "~"  # Starts the name of a level that paths leave out, such as a branch.
          IN_THE_RUNTIME = (
              *("image", "requirements", "env", "volumes", "cpu", "gpu", "command_image"),
              *("retry", "timeout", "cache", "checkpoint", "fresh", "released", "batch", "parallelism"),
          )
          MAX_PODS = 200  # For one map. More items than this share pods.
          MAX_BATCHES = 1000  # With `batch`. Argo can keep the results of no more.


          class _Optional(TypedDict, total=False):
              executor: str  # The target, among the files under "_executor/", of what runs the op somewhere else.


          class Op(_Optional):
              """`target` is "module:name". With `fields`, the result is a record and each field is an output."""

              name: str
              target: str
              code: dict[str, list[tuple[int, str]]]  # File name: (first line, text) of each piece that ships.
              origins: dict[str, str]  # File name: where it is on this machine.
              digest: str
              inputs: dict[str, Shape]
              result: Shape
              fields: bool
              positional: list[str]


          class RetryRule(TypedDict):
              attempts: int
              backoff: float
              on: list[str]


          class Base(TypedDict):
              name: str  # Its part of a step's path; "" for the one call of a mapped op.
              id: str  # Stands for its place in the data flow, and so outlives renumbering.
              needs: list[str]  # Names of earlier siblings.


          class Call(Base):
              kind: Literal["call"]
              op: str
              args: dict[str, Expr]
              outputs: dict[str, str]  # Field: variable.
              settings: dict[str, Any]
              late: dict[str, list[Expr]]  # Settings that are known only at run time.
              catch: list[str]  # Under `catch`, the variables for success and for the failure.


          class Evaluate(Base):
              kind: Literal["evaluate"]
              expr: Expr
              output: str


          class Block(Base):
              """A sub-workflow, a branch, or the body of a cleanup or a service."""

              kind: Literal["block"]
              nodes: list[Node]
              condition: Expr | None
              taken: str  # The variable that is true once the block has run.
              cleanup: Call | None
              service: Call | None  # Its outputs are "host" and "port".
              settings: dict[str, Any]
              late: dict[str, list[Expr]]


          class Map(Base):
              kind: Literal["map"]
              nodes: list[Node]
              sources: dict[str, Expr]  # Item variable: its list.
              gather: dict[str, str]  # List variable: the variable in the body whose values it holds.
              settings: dict[str, Any]
              late: dict[str, list[Expr]]


          class Loop(Base):
              kind: Literal["loop"]
              nodes: list[Node]
              first: dict[str, Expr]  # By state variable.
              next: dict[str, Expr]
              last: dict[str, str]  # Result variable: state variable.
              until: Expr
              limit: int


          Node = Union[Call, Evaluate, Block, Map, Loop]


          class Plan(TypedDict):
              name: str
              source: str  # Where it is defined on this machine, as the command line takes it.
              ops: dict[str, Op]
              shapes: dict[str, Shape]  # By variable.
              inputs: dict[str, str]  # Name: variable.
              defaults: dict[str, Data]
              nodes: list[Node]
              outputs: dict[str, Expr]
              output_shapes: dict[str, Shape]
              result: Shape  # How the outputs make up the result.
              on_exit: Call | None
              settings: dict[str, Any]  # As in a block or map, "pod" has those of the one pod that its steps could share.
              late: dict[str, list[Expr]]
              reads_remote: bool


          def children(node: Node) -> list[Node]:
              if node["kind"] == "call" or node["kind"] == "evaluate":
                  return []
              if node["kind"] == "block":
                  return [*filter(None, [node["service"]]), *node["nodes"], *filter(None, [node["cleanup"]])]
              return node["nodes"]


          def walk(nodes: list[Node]) -> Iterator[Node]:
              for node in nodes:
                  yield node
                  yield from walk(children(node))


          def address_of(node: Node, parent: str) -> str:
              """A step's address has each level's name and id, and "-" for each index: "/refine.1f2e3d/-/train.4c5b6a"."""
              return f"{parent}/{node['name']}.{node['id']}" if node["name"] else parent


          def path_of(address: str, index: tuple[int, ...]) -> str:
              """The path that people see: "refine/3/train"."""
              return _path_pattern(address).format(*index)


          @lru_cache(maxsize=1024)
          def _path_pattern(address: str) -> str:
              *above, last = address.split("/")
              parts = [*(part for part in above[1:] if not part.startswith(UNSEEN)), last.lstrip(UNSEEN)]
              return "/".join("{}" if part == "-" else part.rpartition(".")[0] for part in parts)


          def pod_count(items: int, batch: int) -> int:
              return min(-(-items // batch), MAX_BATCHES) if batch else min(items, MAX_PODS)


          def share(pod: int, pods: int, items: int) -> tuple[int, int]:
              """The slice of a map's items that one of its pods takes."""
              return pod * items // pods, (pod + 1) * items // pods


          def code_of(op: Op, settings: Mapping[str, Any]) -> str:
              """A digest of all that decides what an op does with its inputs."""
              return digest(
                  dumps([op["digest"], *(settings.get(name) for name in ("image", "command_image", "requirements", "env"))])
              )


          def limit_reached(limit: int) -> str:
              return f"the loop reached its limit of {limit} turns before `until` held"


          def with_outputs_as_nodes(plan: Plan) -> Plan:
              """The same plan, in which a last node computes each output."""
              nodes, outputs, shapes = list(plan["nodes"]), dict(plan["outputs"]), dict(plan["shapes"])
              needs, taken = [node["name"] for node in nodes], {node["name"] for node in nodes}
              for name, expr in plan["outputs"].items():
                  if expr[0] != "var":
                      variable, label = "output:" + name, UNSEEN + name + "'" * (UNSEEN + name in taken)
                      nodes.append(
                          {"kind": "evaluate", "name": label, "id": "output", "needs": needs, "expr": expr, "output": variable}
                      )
                      outputs[name], shapes[variable] = ["var", variable], plan["output_shapes"][name]
              return {**plan, "nodes": nodes, "outputs": outputs, "shapes": shapes}
      - name: SUGARFLOW_RUNTIME_pod
        value: |
          """A pod's main program: read the step from the environment, run it, and leave its outputs where Argo takes them."""

          from __future__ import annotations

          import json
          import os
          import sys
          import time
          from typing import TYPE_CHECKING, Any

          from . import code, shim, wire
          from .attempt import Attempts, checkpoint_of, leave
          from .blobs import Blobs
          from .data import Data
          from .declaring import TypedDict
          from .expressions import Evaluator, Variables
          from .outbox import Outbox
          from .plan import Expr, Node, Op, code_of, path_of, share
          from .protocol import ENV, FAILED, FAILURE, HOME, RECORD, RETRY
          from .records import Record, error_of, failure_of, new_record, will_retry
          from .setup import Setup, in_a_pod

          if TYPE_CHECKING:
              from .reuse import Reuse


          class Spec(TypedDict, total=False):
              """What a template does: call `op`, run the group of `nodes`, or else evaluate its one input."""

              op: Op
              settings: dict[str, Any]
              ops: dict[str, Op]
              nodes: list[Node]
              inputs: dict[str, str]  # Parameter: argument or variable.
              outputs: dict[str, str]  # Parameter: field or variable.
              budgets: dict[str, int]
              inline: dict[str, int]  # Budgets that are not shared, for outputs that Argo itself reads.
              spread: dict[str, int]  # The `batch` of the map that reads an output.
              probe: bool  # Its first pod has no resources, and only looks in the cache.
              hand: str


          class Pod:
              def __init__(self, script: str) -> None:
                  ours = [name for name in os.environ if name.startswith(ENV)]
                  self.given = {name[len(ENV) :]: os.fsencode(os.environ.pop(name)).decode() for name in ours}
                  self.script, self.blobs = script, Blobs(HOME + "/blobs")
                  self.blobs.add_tree(HOME)
                  self.spec: Spec = self.blobs.load(json.loads(self.given["SPEC"]))
                  self.settings = {**self.spec["settings"], **({"image": self.given["IMAGE"]} if "IMAGE" in self.given else {})}
                  name, self.uid, origin = self.given["RUN"].split()
                  self.run: Setup = {"run": name, "origin": origin}
                  if self.given.get("ENDING"):
                      from .ending import ending_of

                      self.run["status"], self.run["failures"] = ending_of(self.given["ENDING"])
                  self.address, self.place = self.given["STEP"], self.given["INDEX"]
                  self.index, self.attempt = wire.index_of(self.place), int(self.given.get("RETRIES", 0)) + 1
                  self.attempt -= "probe" in self.spec
                  self.mapped, self.installed = bool(self.given.get("OVER")), False
                  self.evaluator = Evaluator(self.blobs)
                  self.steps: list[Record] = []  # Of a group or a batch.

              def op(self, op: Op, text: str | None = None) -> Op:
                  """`op` with its code, which is the template's script unless it was too large."""
                  if text is None:
                      with open(self.script, encoding="utf-8", newline="") as file:
                          text = file.read()
                  if text.startswith("# stored "):
                      text = self.blobs.load({"@stored": text.split()[2]})
                  shipped = code.from_text(text)
                  numbered = any(line for pieces in shipped.values() for line, _ in pieces)
                  origins = {
                      name: op.get("origins", {}).get(name, name) if numbered else f"{name} (as shipped)" for name in shipped
                  }
                  return {**op, "code": shipped, "origins": origins}

              def reuse(self) -> Reuse | None:
                  if not self.given.get("KNOWN") and not self.given.get("CACHE"):
                      return None
                  from .reuse import Cache, Earlier, Reuse

                  known = self.given.get("KNOWN") and self.blobs.load(wire.from_text(self.given["KNOWN"]))
                  cache = Cache(HOME + "/in-sf-cache", HOME + "/out/sf-cache", self.blobs, copies=True)
                  return Reuse(self.blobs, Earlier(**known) if known else None, cache, serve=self.given.get("CACHE") == "read")

              def install(self) -> None:
                  """Left until an op is about to run, so that a reused step installs nothing."""
                  if self.settings.get("requirements") and not self.installed:
                      from .packages import install

                      install(self.settings["requirements"], HOME + "/packages")
                  self.installed = True

              def part(self) -> tuple[int, int]:
                  pod, _, pods = self.place.rpartition("/")[2].partition("of")
                  return int(pod), int(pods)

              def main(self) -> int:
                  record: Record = {"started": time.time()}
                  outbox = Outbox(HOME + "/out", self.blobs, f"sugarflow/{self.uid}{self.address}", self.place)
                  texts = dict.fromkeys([*self.spec["outputs"], FAILURE], "null")
                  outputs = None
                  try:
                      record.update(self._execute())
                      outputs = record.pop("outputs", None) if "error" not in record else None
                      for name, field in self.spec["outputs"].items() if outputs is not None else ():
                          texts[name] = self._pack(outbox, name, (outputs or {})[field])
                  except Exception as error:
                      secrets = in_a_pod(self.settings, HOME)["secrets"]
                      record["error"] = error_of(error, fatal=type(error).__name__ != "InstallError", secrets=secrets)
                  record.update(
                      {"attempt": 0 if "reused" in record else self.attempt, "finished": record.get("finished", time.time())}
                  )
                  ended = self._report(record) if "error" in record else 0
                  if outputs is None and not ended:
                      ended = self._tell_argo("not in the cache", RETRY)
                  if ended == FAILED and self.given.get("CAUGHT"):
                      texts[FAILURE] = self._pack(outbox, FAILURE, failure_of(record))
                  texts[RECORD] = f"[{wire.to_text(record)},{outbox.steps(self.steps) if self.steps else '[]'}]"
                  outbox.close(texts)
                  return ended

              def _inputs(self) -> dict[str, Expr]:
                  found = {}
                  for parameter, name in self.spec["inputs"].items():
                      text = self.given["IN_" + parameter]
                      try:
                          found.update({name: wire.expression_of(text)} if text else {})
                      except ValueError:
                          raise ValueError(f"the input {name} is not JSON: {text[:200]}") from None
                  return found

              def _execute(self) -> Record:
                  inputs, variables = self._inputs(), Variables()
                  if "op" not in self.spec and "nodes" not in self.spec:
                      value = self.evaluator.evaluate(inputs["value"], variables)
                      if "hand" in self.spec:
                          from .handover import hand

                          value = hand(self.spec["hand"], value, self.blobs)
                      return {"outputs": dict.fromkeys(self.spec["outputs"].values(), value)}
                  alone = "nodes" not in self.spec and not self.settings.get("timeout")
                  if alone and self.mapped:
                      over = wire.from_text(self.given["OVER"])
                      length, rows = self.evaluator.zipped(list(over.values()), variables)
                      start, stop = share(*self.part(), length)
                      if alone := stop - start == 1:
                          variables.update(zip(over, next(rows(start, stop))))
                          self.index = (*self.index[:-1], start)
                  if not alone:
                      from .group import run_group

                      return run_group(self, inputs)
                  record = self._call({name: self.evaluator.evaluate(expr, variables) for name, expr in inputs.items()})
                  if self.mapped and "outputs" in record:
                      record["outputs"] = {field: [data] for field, data in record["outputs"].items()}
                  return record

              def _call(self, args: dict[str, Data]) -> Record:
                  op, origin, reuse = self.op(self.spec["op"]), self.run["origin"], self.reuse()
                  digests = {name: self.blobs.identity(data) for name, data in args.items()}
                  record = new_record(origin, self.address, self.index, code_of(op, self.settings), digests)
                  if any(map(self.blobs.reads_outside, args.values())):
                      record["fresh"] = True
                  found = reuse and reuse.find(record, self.settings, self.spec["outputs"].values())
                  if found or not self.attempt:
                      return {**record, **(found or {})}
                  setup: Setup = {**self.run, **in_a_pod(self.settings, HOME), "attempt": self.attempt}
                  os.environ.update(setup["env"])
                  self.install()
                  code.install(op["code"], op["origins"], HOME + "/code")
                  attempts = Attempts(
                      op, setup, lambda: shim.plain_function(code.find(op["target"])), code.find, self.blobs, HOME
                  )
                  checkpoint = setup["checkpoints"] and checkpoint_of(origin, record)
                  record.update(attempts.run(args, record["step"], record["key"], checkpoint))
                  if reuse and "error" not in record:
                      reuse.add(record, self.settings)
                  return record

              def _pack(self, outbox: Outbox, name: str, data: Data) -> str:
                  packer = outbox.packer(name, self.spec["budgets"][name])
                  packer.budget = max(packer.budget, self.spec.get("inline", {}).get(name, 0))
                  text = packer.items(data) if self.mapped else packer.value(data, self.spec.get("spread", {}).get(name))
                  outbox.add(name, packer)
                  return text

              def _report(self, record: Record) -> int:
                  """Say why the step failed. Gives the exit code."""
                  error, caught = record["error"], bool(self.given.get("CAUGHT"))
                  again = not self.steps and will_retry(self.settings.get("retry"), self.attempt, error)
                  summary = f"{record.setdefault('step', path_of(self.address, self.index))}: {error['type']}: {error['message']}"
                  if not error["traceback"]:
                      print(summary, file=sys.stderr)
                  return self._tell_argo(wire.to_text(summary[:1000])[1:-1] + " (caught)" * caught, RETRY if again else FAILED)

              def _tell_argo(self, message: str, exit_code: int) -> int:
                  with open("/dev/termination-log", "w", encoding="utf-8") as file:  # Shown by `argo get`.
                      file.write(message)
                  return exit_code


          def main(script: str) -> None:
              sys.argv[:] = [script]
              for stream in (sys.stdout, sys.stderr):
                  stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
              for name, usual in (("HOME", "/root"), ("TMPDIR", "/tmp")):  # The image may be read-only, or another user's.
                  if not os.access(os.environ.get(name, usual), os.W_OK):
                      os.environ[name] = f"{HOME}/{name.lower()}"
                      os.makedirs(os.environ[name])
              pid = os.getpid()
              ended = Pod(script).main()
              leave(ended if os.getpid() == pid else 0)
      - name: SUGARFLOW_RUNTIME_protocol
        value: |
          """The names that manifests, pods and the client agree on."""

          HOME, ENV = "/sugarflow", "SUGARFLOW_POD_"
          FAILED, RETRY = 86, 75  # Exit codes. Any other means that the pod was lost.
          DELETED = HOME + "/deleted"  # Made before SIGTERM if the pod is being deleted, and not if the run is being stopped.

          # Inputs of a pod's template, beside those of its op.
          STEP, INDEX, OVER, CAUGHT, ENDING = "sf-step", "sf-index", "sf-over", "sf-caught", "sf-ending"
          CODE, SPEC, BUCKET, HANDED = "sf-code", "sf-spec", "sf-bucket", "sf-file"
          BUCKET_SIZE = 16

          # Its outputs.
          RECORD, FAILURE = "sf-record", "sf-failure"

          # Of an approval.
          PROMPT, SHAPE, ANSWER = "prompt", "sf-shape", "value"
      - name: SUGARFLOW_RUNTIME_records
        value: |
          """What is kept of each attempt, and what follows from its error."""

          from __future__ import annotations

          import os
          import re
          import sys
          from functools import lru_cache
          from typing import Iterable

          from .data import Data, digest
          from .declaring import TypedDict
          from .plan import Node, RetryRule, address_of, children, path_of

          _FATAL, _TRANSIENT = "FatalError", "TransientError"
          _RUNTIME = os.path.dirname(os.path.abspath(__file__))


          class Error(TypedDict):
              type: str
              message: str
              traceback: str
              bases: list[str]  # Names of the classes that it is an instance of.


          class Record(TypedDict, total=False):
              step: str
              status: str  # Running, Succeeded, Failed or Skipped.
              attempt: int
              code: str
              inputs: dict[str, str]
              identity: str  # Of code, image and inputs: equal for attempts that can stand for each other.
              key: str
              call: str  # The ids in its address.
              fresh: bool  # It reads data from outside, so its identity does not say what it gives.
              made_by: str  # If it was reused: the key of the step that ran.
              reused: str  # Where its outputs came from, if it did not run.
              started: float
              finished: float
              outputs: dict[str, Data]
              texts: dict[str, str]  # On a cluster: the outputs, as parameters.
              error: Error
              final: bool  # The failure was neither retried nor caught.
              caught: bool
              items: int  # How many a map has. Such a record is about no step.
              share: int  # How many items a pod stands for, in a summary.
              log: tuple[str, int, int]


          def new_record(origin: str, address: str, index: tuple[int, ...], code: str, inputs: dict[str, str]) -> Record:
              """`origin` is the first run of a line of resumes, and `code` covers the image too."""
              identity = digest(code + repr(sorted(inputs.items())))
              call = ids_in(address)
              key = digest(f"{origin}{call}{index}{identity}")
              return {
                  "step": path_of(address, index),
                  "call": call,
                  "code": code,
                  "inputs": inputs,
                  "identity": identity,
                  "key": key,
              }


          @lru_cache(maxsize=1024)
          def ids_in(address: str) -> str:
              """An address without its names, which change when a call is inserted."""
              return re.sub(r"/[^/]*\.", "/", address)


          def error_of(error: BaseException, *, fatal: bool = False, secrets: Iterable[str] = ()) -> Error:
              import traceback

              report = traceback.TracebackException.from_exception(error)
              report.stack[:] = [
                  frame for frame in report.stack if not frame.filename.startswith((_RUNTIME, "<frozen importlib"))
              ]
              text = "".join(report.format()) if report.stack else ""
              bases = [cls.__name__ for cls in type(error).__mro__] + [_FATAL] * fatal
              message = f"the op called sys.exit({error.code!r})" if isinstance(error, SystemExit) else str(error).strip()
              for secret in filter(None, secrets):
                  text, message = text.replace(secret, "***"), message.replace(secret, "***")
              sys.stderr.write("" if fatal else text)
              return {"type": bases[0], "message": message[:2000], "traceback": text[-4000:], "bases": bases}


          def crash(message: str) -> Error:
              return {"type": "Crash", "message": message, "traceback": "", "bases": [_TRANSIENT, "Exception"]}


          def timed_out(seconds: float) -> Error:
              message = f"the op ran longer than its timeout of {seconds:g} s"
              return {"type": "TimeoutError", "message": message, "traceback": "", "bases": ["TimeoutError", "Exception"]}


          def stopped() -> Error:
              return {"type": "Stopped", "message": "the run was stopped", "traceback": "", "bases": [_FATAL]}


          def will_retry(rule: RetryRule | None, attempt: int, error: Error) -> bool:
              if not rule or attempt > rule["attempts"] or _FATAL in error["bases"]:
                  return False
              return not rule["on"] or any(name in error["bases"] for name in rule["on"])


          def failure_of(record: Record) -> Data:
              error = record["error"]
              return {"@record": "Failure", "step": record["step"], "error_type": error["type"], "message": error["message"]}


          def calls_in(nodes: list[Node], parent: str = "") -> list[str]:
              """The ids of every call."""
              found = []
              for node in nodes:
                  address = address_of(node, parent) + "/-" * (node["kind"] in ("map", "loop"))
                  found += [ids_in(address)] if node["kind"] == "call" else calls_in(children(node), address)
              return found
      - name: SUGARFLOW_RUNTIME_scalars
        value: |
          """Single values that JSON lacks. Their modules are imported only when one turns up."""

          from __future__ import annotations

          import sys
          from typing import Any

          from .data import Data

          # kind: (module, class). A datetime is a date, so it comes first.
          CLASSES = {
              "bytes": ("builtins", "bytes"),
              "datetime": ("datetime", "datetime"),
              "date": ("datetime", "date"),
              "time": ("datetime", "time"),
              "timedelta": ("datetime", "timedelta"),
              "Decimal": ("decimal", "Decimal"),
              "UUID": ("uuid", "UUID"),
          }
          _FLOAT_RANGE = 1 << 1000


          def kind_of(value: object) -> str:
              for kind, (module, name) in CLASSES.items():
                  if isinstance(value, getattr(sys.modules.get(module), name, ())):
                      return kind
              return ""


          def encode_number(value: float) -> Data:
              """Beyond a float's range, "@number" holds what Argo can compare."""
              if isinstance(value, int):
                  if -_FLOAT_RANGE < value < _FLOAT_RANGE:
                      return int(value)
                  return {"@number": "inf" if value > 0 else "-inf", "int": hex(value)}
              return float(value) if value - value == 0 else {"@number": repr(float(value))}


          def decode_number(data: Data) -> float:
              return int(data["int"], 16) if "int" in data else float(data["@number"])


          def encode(value: Any, kind: str) -> Data:
              if kind == "bytes":
                  from binascii import b2a_base64

                  return {"@bytes": b2a_base64(value, newline=False).decode()}
              if kind == "timedelta":
                  return {"@timedelta": [value.days, value.seconds, value.microseconds]}
              if kind in ("Decimal", "UUID"):
                  return {"@" + kind: str(value)}
              data = {"@" + kind: value.isoformat()}
              if getattr(getattr(value, "tzinfo", None), "key", None):
                  data["zone"] = value.tzinfo.key
              if getattr(value, "fold", 0):
                  data["fold"] = 1
              return data


          def decode(data: Data, kind: str) -> Any:
              body = data["@" + kind]
              if kind == "bytes":
                  from binascii import a2b_base64

                  return a2b_base64(body)
              module, name = CLASSES[kind]
              cls = getattr(__import__(module), name)
              if kind == "timedelta":
                  return cls(*body)
              if kind in ("Decimal", "UUID"):
                  return cls(body)
              value = cls.fromisoformat(body.replace("Z", "+00:00"))
              if "zone" in data:
                  from zoneinfo import ZoneInfo

                  value = value.replace(tzinfo=ZoneInfo(data["zone"]))
              return value.replace(fold=1) if "fold" in data else value
      - name: SUGARFLOW_RUNTIME_setup
        value: |
          """What an op's settings mean to the process that runs it."""

          from __future__ import annotations

          import os
          from typing import Any, Mapping

          from .declaring import TypedDict

          CHECKPOINT_VOLUME = "/sugarflow-checkpoints"


          class Setup(TypedDict, total=False):
              run: str
              origin: str
              attempt: int
              status: str
              failures: list[Any]
              timeout: float
              env: dict[str, str]
              secrets: list[str]  # Values to keep out of error reports.
              volumes: dict[str, str]  # Mount path: where it really is.
              checkpoints: str  # The folder that holds a folder for each step.
              needs: dict[str, float]  # Processors, GPUs and locks to hold while it runs.
              sidecar: str  # The folder through which commands reach the container that runs them.
              folder: str  # Of a local run.


          def in_a_pod(settings: Mapping[str, Any], home: str) -> Setup:
              env, volumes = settings.get("env", {}), settings.get("volumes", {})
              secrets = [os.environ.get(name, "") for name, value in env.items() if isinstance(value, dict)]
              for path in (path for path, volume in volumes.items() if volume["kind"] == "secret"):
                  with open(path, errors="replace") as file:
                      secrets.append(file.read().strip())
              checkpoints = CHECKPOINT_VOLUME if CHECKPOINT_VOLUME in volumes else home + "/checkpoints"
              return {
                  "env": {name: value for name, value in env.items() if isinstance(value, str)},
                  "secrets": secrets,
                  "volumes": {path: path for path in volumes},
                  "checkpoints": checkpoints if settings.get("checkpoint") else "",
                  "needs": {"cpu": cores(settings.get("cpu", 0)), "gpu": sum(settings.get("gpu", {}).values())},
                  "sidecar": home + "/commands" if settings.get("command_image") else "",
              }


          def cores(quantity: object) -> float:
              text = str(quantity)
              return float(text[:-1]) / 1000 if text.endswith("m") else float(text)
      - name: SUGARFLOW_RUNTIME_shim
        value: |
          """The `sugarflow` that shipped code imports: decorators do nothing, `context()` and the errors work."""

          from __future__ import annotations

          from functools import update_wrapper
          from importlib import import_module
          from typing import Any

          from . import api, markers
          from .markers import with_defaults


          class _Inert:
              """Stands in for all that only builds workflows."""

              def _same(self, *args: Any, **kwargs: Any) -> _Inert:
                  return self

              __call__ = __getitem__ = __or__ = __ror__ = __rshift__ = __rrshift__ = _same

              def __getattr__(self, name: str) -> _Inert:
                  if name.startswith("_"):
                      raise AttributeError(name)
                  return self

              def __enter__(self) -> None:
                  raise RuntimeError("workflows cannot be built inside an op. Call the other ops as plain functions")

              def __exit__(self, *error: object) -> None: ...


          class _Function:
              __qualname__: str

              def __init__(self, fn: Any) -> None:
                  self.fn = getattr(fn, "__func__", fn)
                  update_wrapper(self, self.fn, updated=())

              def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
                  if hasattr(self.fn, "get_input_sign"):
                      return plain_function(self.fn)(**dict(zip(self.fn.get_input_sign(), args)), **kwargs)
                  return self.fn(*args, **kwargs)

              def __reduce__(self) -> str:
                  return self.__qualname__

              def map(self, /, *lists: Any, **fixed: Any) -> list[Any]:
                  lists = tuple(map(list, lists))
                  if len({len(items) for items in lists}) > 1:
                      raise ValueError("the lists of a map differ in length")
                  return [self(*row, **fixed) for row in zip(*lists)]

              def options(self, **settings: Any) -> _Function:
                  return self


          def op(fn: Any = None, /, **settings: Any) -> Any:
              return op if fn is None else fn if isinstance(fn, _Function) else _Function(fn)


          def catch(fn: Any, **limits: Any) -> _Function:
              def caught(*args: Any, **kwargs: Any) -> api.Outcome[Any]:
                  try:
                      return api.Outcome(True, fn(*args, **kwargs))
                  except Exception as error:
                      return api.Outcome(False, failure=api.Failure(fn.__name__, type(error).__name__, str(error)))

              return _Function(caught)


          class Pickled:
              def __class_getitem__(cls, annotation: Any) -> Any:
                  return annotation


          class OP:
              function = staticmethod(op)
              progress_total, progress_current = 1, 0

              def __init__(self, *args: Any, **kwargs: Any) -> None: ...

              @staticmethod
              def exec_sign_check(execute: Any) -> Any:
                  return lambda self, op_in: execute(self, with_defaults(self.get_input_sign(), op_in))

              @classmethod
              def get_input_sign(cls) -> dict[str, Any]:
                  return {}

              get_output_sign = get_input_sign


          def plain_function(target: Any) -> Any:
              """What to call with a step's arguments."""
              target = target.fn if isinstance(target, _Function) else target
              if isinstance(target, type):
                  target = target()
              if not hasattr(target, "get_input_sign"):
                  return target

              def execute(**arguments: Any) -> Any:
                  return with_defaults(
                      target.get_output_sign(), target.execute(with_defaults(target.get_input_sign(), arguments)) or {}
                  )

              return execute


          # Names whose modules are in a pod only if its code mentions them.
          ON_DEMAND = {
              **dict.fromkeys(("command", "shell", "CommandError"), "commands"),
              "register_codec": "objects",
              "HttpResponse": "web",
              "Executor": "executor",
              "Dispatcher": "dispatcher",
              "Ray": "ray_jobs",
          }
          _ONLY_FOR_WIRING = ("approval", "http", "list_remote", "loop", "merge", "publish", "remote")


          def _missing(name: str) -> Any:
              def refuse(*args: Any, **kwargs: Any) -> None:
                  raise api.FatalError(f"{name}() is for building a workflow. Call it there, and pass its result to this op")

              if name == "__all__":
                  from importlib.util import find_spec

                  here = [name for name, module in ON_DEMAND.items() if find_spec(f"{__package__}.{module}")]
                  return [*_WORKING, *here, *_ONLY_FOR_WIRING, "NestedDict", "PythonOPTemplate", "Retry", "Secret", "Volume"]
              if name.startswith("_"):
                  raise AttributeError(name)
              if name in ON_DEMAND:
                  return getattr(import_module(f"{__package__}.{ON_DEMAND[name]}"), name)
              return refuse if name in _ONLY_FOR_WIRING else _Inert()


          _WORKING = {
              **{
                  name: getattr(api, name)
                  for name in ("context", "Context", "Failure", "FatalError", "Outcome", "TransientError")
              },
              **{name: getattr(markers, name) for name in ("Artifact", "BigParameter", "OPIO", "OPIOSign", "Parameter")},
              "op": op,
              "workflow": op,
              "existing_template": lambda *names, **options: op,
              "OP": OP,
              "Pickled": Pickled,
              "catch": catch,
              "argo_range": lambda *bounds: list(range(*bounds)),
              "each": lambda fn, *lists, **settings: _Function(fn).map(*lists),
              "fmt": str.format,
              "not_": lambda value: not value,
              "successes": lambda outcomes: [outcome.value for outcome in outcomes if outcome.ok],
          }
          NAMES = {**_WORKING, "__getattr__": _missing}
      - name: SUGARFLOW_RUNTIME_values
        value: |
          """Python values to data and back, checked against a shape."""

          from __future__ import annotations

          import os
          import sys
          from typing import Any, AsyncIterator, Callable, Iterable, Iterator

          from . import scalars
          from .api import Failure, Outcome
          from .blobs import Blobs
          from .data import Data, Shape, class_name, describe, dict_of, dumps, tag_of

          ANY: Shape = ["Any"]
          MAX_DEPTH = 100
          STREAMS = ("Iterator", "Iterable", "AsyncIterator")
          FAILURE: Shape = ["record", "sugarflow:Failure", {field: ["str"] for field in Failure._fields}]
          _PLAIN = {type(None): "None", bool: "bool", int: "int", float: "float", str: "str"}
          _TAGS = ("Literal", *_PLAIN.values())
          _COLLECTIONS = {"list": list, "tuple...": tuple, "set": set, "frozenset": frozenset}
          _ANY_OF_TYPE: dict[type, Shape] = {
              **{cls: [kind] for cls, kind in _PLAIN.items()},
              **{cls: [kind, ANY] for kind, cls in _COLLECTIONS.items()},
              dict: ["dict", ANY, ANY],
          }
          _ANY_OF_TAG: dict[str, Shape] = {
              **{"@" + kind: [kind] for kind in scalars.CLASSES},
              **{"@" + kind.rstrip("."): [kind, ANY] for kind in _COLLECTIONS},
              "@number": ["float"],
              "@dict": ["dict", ANY, ANY],
              "@file": ["Path"],
              "@remote": ["Path"],
          }


          class Mismatch(TypeError):
              """A value does not fit its annotation. `where` is the way to it, such as "['rows'][3]"."""

              def __init__(self, fault: str, *, deep: bool = False) -> None:
                  self.fault, self.where, self.deep = fault, "", deep

              def __str__(self) -> str:
                  return f"{self.where} {self.fault}"


          def existing(path: str) -> str:
              if not os.path.exists(path):
                  raise Mismatch(f"is the path {path}, which does not exist", deep=True)
              return path


          def _unlike(value: object, shape: Shape) -> Mismatch:
              from reprlib import repr as short

              shown = "None" if value is None else f"{type(value).__name__} {short(value)}"
              return Mismatch(f"is {shown}, not {describe(shape)}")


          class _Walk:
              """What encoding and decoding share: the way down, and the place of a fault."""

              def __init__(self, find_class: Callable[[str], Any]) -> None:
                  self.find_class = find_class
                  self.records: dict[str, Shape] = {}
                  self.depth = 0

              def convert(self, value: Any, shape: Shape) -> Any:
                  raise NotImplementedError

              def at(self, step: object, value: Any, shape: Shape) -> Any:
                  """Convert the part of a value that lies at index or key `step`."""
                  self.depth += 1
                  try:
                      if self.depth > MAX_DEPTH:
                          raise Mismatch(f"is nested more than {MAX_DEPTH} deep, or contains itself", deep=True)
                      return self.convert(value, shape)
                  except Mismatch as error:
                      error.where, error.deep = f"[{step!r}]{error.where}"[:120], True
                      raise
                  finally:
                      self.depth -= 1

              def named(self, name: str, value: Any, shape: Shape) -> Any:
                  """Convert a whole value, which errors call `name`."""
                  try:
                      return self.convert(value, shape)
                  except Mismatch as error:
                      error.where = name + error.where
                      raise

              def each(self, items: Iterable[Any], shape: Shape) -> Iterable[Any]:
                  return (self.at(index, item, shape) for index, item in enumerate(items))

              def fields(self, given: dict[str, Any], shape: Shape) -> dict[str, Any]:
                  self.records[shape[1]], declared = shape, shape[2]
                  optional = shape[3] if shape[0] == "TypedDict" else ()
                  for name in declared:
                      if name not in given and name not in optional:
                          raise Mismatch(f"lacks {name!r}, which {describe(shape)} declares", deep=True)
                  for name in given:
                      if name not in declared:
                          raise Mismatch(f"has {name!r}, which {describe(shape)} does not declare", deep=True)
                  if shape[0] == "TypedDict":  # Tags first, or a recursive union would walk the rest once for each member.
                      for name in (name for name in given if type(given[name]) in _PLAIN and declared[name][0] in _TAGS):
                          self.at(name, given[name], declared[name])
                  return {name: self.at(name, item, declared[name]) for name, item in given.items()}

              def either(self, value: Any, members: list[Shape], otherwise: Callable[[], Mismatch]) -> Any:
                  errors = []
                  for member in members:
                      try:
                          return self.convert(value, member)
                      except Mismatch as error:
                          errors.append(error)
                  deep = [error for error in errors if error.deep]
                  raise deep[0] if deep else otherwise()


          class Encoder(_Walk):
              def __init__(
                  self,
                  find_class: Callable[[str], Any],
                  put_path: Callable[[str], Data],
                  put_items: Callable[[Iterable[Data]], Data] = list,
                  folder: Callable[[], str] | None = None,
              ) -> None:
                  """`folder` gives a place to write objects to. Without it they are only checked."""
                  super().__init__(find_class)
                  self.put_path, self.put_items, self.folder = put_path, put_items, folder

              def convert(self, value: Any, shape: Shape) -> Data:
                  kind, plain = shape[0], _PLAIN.get(type(value))
                  if plain == kind or (plain and kind == "Any"):
                      return scalars.encode_number(value) if plain in ("int", "float") else value
                  if kind in ("bool", "int", "float", "Any") and isinstance(value, _numpy_scalar()):
                      return self.convert(value.item(), shape)
                  if kind == "Any":
                      return self.convert(value, self._shape_of(value))
                  if kind == "union":  # The member that names the very type goes first: True is an int too.
                      members = sorted(
                          shape[1:], key=lambda member: (member[0] != plain, member[0] != "Enum", member[2:3] == ["pickle"])
                      )
                      return self.either(value, members, lambda: _unlike(value, shape))
                  if kind == "recursive":
                      return self.convert(value, self.records[shape[1]])
                  if kind == "str" and isinstance(value, str):
                      return str.__str__(value)
                  if kind in ("int", "float") and isinstance(value, (int, float) if kind == "float" else int):
                      return scalars.encode_number(value)
                  if kind == "Literal" and any(type(value) is type(option) and value == option for option in shape[1:]):
                      return value
                  if kind in scalars.CLASSES and scalars.kind_of(value) in (kind, "datetime" if kind == "date" else kind):
                      return scalars.encode(value, scalars.kind_of(value))
                  if kind == "NestedDict":
                      return self.convert(value, _one_level_of(shape))
                  if kind == "object" and (shape[2] == "pickle" or isinstance(value, self.find_class(shape[1]))):
                      from . import objects

                      return self.folder and objects.encode(value, shape, self.find_class, self.folder(), self.put_path)
                  if kind == "field":
                      from .objects import model_field

                      return self.convert(model_field(self.find_class(shape[1]), shape[2]).dump_python(value, mode="json"), ANY)
                  if kind == "Path" and (isinstance(value, os.PathLike) or (shape[1:] and isinstance(value, str))):
                      return self.put_path(os.fspath(value))
                  if kind in _COLLECTIONS and isinstance(value, _COLLECTIONS[kind]):
                      items = list(self.each(value, shape[1]))
                      if kind == "list":
                          return items
                      return {"@tuple": items} if kind == "tuple..." else {"@" + kind: sorted(items, key=dumps)}
                  if kind == "tuple" and isinstance(value, tuple) and len(value) == len(shape) - 1:
                      return {"@tuple": [self.at(index, item, shape[index + 1]) for index, item in enumerate(value)]}
                  if kind in STREAMS and isinstance(value, Iterable) and not isinstance(value, (str, bytes, dict)):
                      return self.put_items(self.each(value, shape[1]))
                  if kind == "dict" and isinstance(value, dict):
                      return dict_of([[self.at(key, key, shape[1]), self.at(key, value[key], shape[2])] for key in value])
                  if kind == "TypedDict" and isinstance(value, dict):
                      return dict_of(list(map(list, self.fields(value, shape).items())))
                  if kind == "Outcome" and isinstance(value, Outcome):
                      inner = self.convert(value.value, shape[1]) if value.ok else None
                      failure = None if value.ok else self.convert(value.failure, FAILURE)
                      return {"@record": "Outcome", "ok": value.ok, "value": inner, "failure": failure}
                  if kind in ("record", "Enum") and isinstance(value, self.find_class(shape[1])):
                      return self._instance(value, shape)
                  raise _unlike(value, shape)

              def _instance(self, value: Any, shape: Shape) -> Data:
                  name = class_name(shape[1])
                  if shape[0] == "Enum":
                      return {"@enum": name, "name": value.name, "value": self.convert(value.value, ANY)}
                  if origin_of(type(value)) is not self.find_class(shape[1]):
                      raise Mismatch(
                          f"is a {type(value).__name__}, which would arrive as a {name} and lose what it adds. "
                          f"Declare {type(value).__name__}, or a union that has it"
                      )
                  data = {"@record": name, **self.fields({field: getattr(value, field) for field in shape[2]}, shape)}
                  if hasattr(value, "model_fields_set"):
                      data["@set"] = sorted(value.model_fields_set)
                      data["@more"] = self.at("model_extra", [value.model_extra, value.__pydantic_private__], ANY)
                  else:  # Such as what __post_init__ adds. A cached property is worked out again.
                      more = {
                          name: self.at(name, item, ANY)
                          for name, item in getattr(value, "__dict__", {}).items()
                          if name not in shape[2]
                          and name[:2] != "__"
                          and not hasattr(getattr(type(value), name, None), "attrname")
                      }
                      data.update({"@more": more} if more else {})
                  return data

              def _shape_of(self, value: object) -> Shape:
                  kind = "Path" if isinstance(value, os.PathLike) else scalars.kind_of(value)
                  shape = [kind] if kind else _ANY_OF_TYPE.get(type(value))
                  if shape is None:
                      raise Mismatch(f"is a {type(value).__name__}, but Any carries only built-in types. Declare its type")
                  return shape


          def format_of(shape: Shape) -> str:
              """What an object is stored as. Two codecs in one union differ by their class."""
              return "codec of " + class_name(shape[1]) if shape[2].startswith("codec:") else str(shape[2])


          def origin_of(cls: Any) -> Any:
              """`Box` for the generic Pydantic model `Box[int]`, which has no name to be found by."""
              return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


          def _one_level_of(nested: Shape) -> Shape:
              return ["union", nested[1], ["None"], ["list", nested], ["dict", ["union", ["str"], ["int"]], nested]]


          def _numpy_scalar() -> Any:
              numpy = sys.modules.get("numpy")
              return (numpy.bool_, numpy.integer, numpy.floating) if numpy else ()


          class _Stream:
              """Items that are read when asked for, as often as asked."""

              def __init__(self, read: Callable[[], Iterable[Any]]) -> None:
                  self.read = read

              def __iter__(self) -> Iterator[Any]:
                  return iter(self.read())

              async def __aiter__(self) -> AsyncIterator[Any]:
                  for item in self.read():
                      yield item


          class Decoder(_Walk):
              """`foreign` is given the records and enum members that arrive where the shape is Any."""

              def __init__(
                  self,
                  find_class: Callable[[str], Any],
                  blobs: Blobs,
                  get_path: Callable[[Data], Any],
                  foreign: Callable[[Data], Any] | None = None,
              ) -> None:
                  super().__init__(find_class)
                  self.blobs, self.get_path, self.foreign = blobs, get_path, foreign

              def convert(self, data: Data, shape: Shape) -> Any:
                  kind, plain = shape[0], _PLAIN.get(type(data))
                  if plain and (kind in (plain, "Any") or (plain, kind) == ("int", "float")):
                      return data
                  data = self.blobs.load(data)
                  tag, plain = tag_of(data), _PLAIN.get(type(data))
                  if kind == "Any":
                      if tag and tag not in _ANY_OF_TAG:
                          if self.foreign:
                              return self.foreign(data)
                          raise Mismatch(f"is a {data[tag]}, but Any carries only built-in types. Declare its type")
                      return self.convert(data, _ANY_OF_TAG[tag] if tag else _ANY_OF_TYPE[type(data)])
                  if kind == "union":
                      members = sorted(shape[1:], key=lambda member: member[0] != plain)
                      return self.either(data, members, lambda: self._unlike(data, shape))
                  if kind == "recursive":
                      return self.convert(data, self.records[shape[1]])
                  if kind == plain or (kind == "Literal" and dumps(data) in map(dumps, shape[1:])):
                      return data
                  if kind in ("int", "float") and plain in ("bool", "int"):
                      return int(data)
                  if tag == "@number" and (kind == "float" or (kind == "int" and "int" in data)):
                      return scalars.decode_number(data)
                  if kind in scalars.CLASSES and tag in ("@" + kind, "@datetime" if kind == "date" else None):
                      try:
                          return scalars.decode(data, tag[1:])
                      except (ValueError, ArithmeticError):
                          raise Mismatch(f"is {data[tag]!r}, which is not a {kind}") from None
                  if kind == "Path" and tag in ("@file", "@remote"):
                      return os.fspath(self.get_path(data)) if shape[1:] else self.get_path(data)
                  if kind == "NestedDict":
                      return self.convert(data, _one_level_of(shape))
                  if kind == "object" and tag == "@object" and data[tag] == format_of(shape):
                      from . import objects

                      return objects.decode(data, shape, self.find_class, self.get_path(data["file"]))
                  if kind == "field":
                      from .objects import model_field

                      return model_field(self.find_class(shape[1]), shape[2]).validate_json(dumps(self.convert(data, ANY)))
                  if kind == "list" and type(data) is list:
                      return list(self.each(self.blobs.items(data), shape[1]))
                  if kind in STREAMS and (type(data) is list or tag in ("@tuple", "@set", "@frozenset")):
                      stream = _Stream(lambda: self.each(self.blobs.items(data[tag] if tag else data), shape[1]))
                      return stream if kind == "Iterable" else iter(stream) if kind == "Iterator" else stream.__aiter__()
                  if kind in _COLLECTIONS and tag == "@" + kind.rstrip("."):
                      return _COLLECTIONS[kind](self.each(data[tag], shape[1]))
                  if kind == "tuple" and tag == "@tuple" and len(data[tag]) == len(shape) - 1:
                      return tuple(self.at(index, item, shape[index + 1]) for index, item in enumerate(data[tag]))
                  if kind in ("dict", "TypedDict") and type(data) is dict and tag in ("", "@dict"):
                      pairs = data[tag] if tag else data.items()
                      if kind == "TypedDict":
                          return self.fields({self.convert(key, ["str"]): item for key, item in pairs}, shape)
                      return {self.at(key, key, shape[1]): self.at(key, item, shape[2]) for key, item in pairs}
                  if kind == "Outcome" and tag == "@record" and data[tag] == kind:
                      if data["ok"]:
                          return Outcome(True, self.at("value", data["value"], shape[1]))
                      return Outcome(False, failure=self.convert(data["failure"], FAILURE))
                  if kind in ("record", "Enum") and tag == "@" + kind.lower() and data[tag] == class_name(shape[1]):
                      return self._instance(data, shape)
                  raise self._unlike(data, shape)

              def _instance(self, data: Data, shape: Shape) -> Any:
                  cls = self.find_class(shape[1])
                  if shape[0] == "Enum":
                      return cls(self.convert(data["value"], ANY))
                  fields = self.fields({name: item for name, item in data.items() if name[0] != "@"}, shape)
                  if hasattr(cls, "model_construct"):
                      if "@more" not in data:
                          return cls.model_construct(**fields)
                      model = cls.__new__(cls)  # Its validators and model_post_init have had their turn.
                      state = [set(data["@set"]), *self.convert(data["@more"], ANY)]
                      names = ("__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
                      model.__setstate__(dict(zip(names, state), __dict__=fields))
                      return model
                  if issubclass(cls, tuple):
                      return cls(**fields)
                  # Not through __init__, where __post_init__ would change the fields a second time.
                  instance = cls.__new__(cls)
                  for name, item in fields.items():
                      object.__setattr__(instance, name, item)
                  getattr(instance, "__dict__", {}).update(self.convert(data.get("@more", {}), ANY))
                  return instance

              def _unlike(self, data: Data, shape: Shape) -> Mismatch:
                  tag = tag_of(data)
                  if not tag:
                      return _unlike(data, shape)
                  found = data[tag] if tag in ("@record", "@enum", "@object") else tag[1:]
                  return Mismatch(f"is a {found}, not {describe(shape)}")
      - name: SUGARFLOW_RUNTIME_wire
        value: |
          """Data as the text of an Argo parameter. See docs/architecture.md.

          A small value is its JSON. One that needs the artifact store is wrapped in an envelope,
          `{"@at":"<key>","@":<data>}`, and Argo loads what lies under each such key.
          """

          from __future__ import annotations

          import json
          import os
          import re
          from functools import lru_cache
          from typing import Any, Iterable, Mapping

          from .blobs import Blobs
          from .data import Data, tag_of
          from .plan import Expr, path_of, pod_count, share

          MARK = '{"@at":"'
          ALWAYS_INLINE = 80  # So that Argo can compare short values.
          MAX_INLINE = 100_000  # A pod's whole template must stay under 128 KiB.
          _UNSAFE = "[\x7f-\x9f\u2028\u2029\ud800-\U0010ffff$]|(?<=[{])[{]"
          _dumps = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode


          def to_text(data: Data) -> str:
              """JSON that neither Argo nor Kubernetes changes. What they would expand only ever occurs inside strings."""
              text = _dumps(data)
              if text.isascii():
                  return text.replace("$", "\\u0024").replace("\x7f", "\\u007f").replace("{" * 2, "\\u007b" * 2)
              return re.sub(_UNSAFE, lambda m: json.dumps(m[0])[1:-1] if m[0] > "~" else f"\\u{ord(m[0]):04x}", text)


          def from_text(text: str) -> Data:
              return json.loads(text, object_hook=_unwrap if '"@' in text else None)


          def _unwrap(data: dict[str, Data]) -> Data:
              if "@path" in data:
                  return path_of(data["@path"][0], index_of(data["@path"][1]))
              return data.get("@", data)


          def expression_of(text: str) -> Expr:
              """A parameter holds a value, or "=" and an expression."""
              return from_text(text[1:]) if text.startswith("=") else ["lit", from_text(text)]


          def value_of(text: str, blobs: Blobs) -> Data:
              from .expressions import Evaluator, Variables

              return Evaluator(blobs).evaluate(expression_of(text), Variables())


          def keys_in(text: str) -> list[str]:
              return [part.partition('"')[0] for part in text.split(MARK)[1:]]


          def index_of(text: str) -> tuple[int, ...]:
              """The numbers in "/3/0of4": turn 3, and the first of four pods."""
              return tuple(int(part.partition("of")[0]) for part in text.split("/")[1:])


          def parameter_names(names: Iterable[str]) -> Mapping[str, str]:
              """Names that Argo accepts. Those of sugarflow's own parameters start with "sf-"."""
              return _parameter_names(*names)


          @lru_cache(1024)
          def _parameter_names(*names: str) -> Mapping[str, str]:
              valid = r"(?!sf-)[a-zA-Z_][-\w]{0,62}"
              return {name: name if re.fullmatch(valid, name, re.ASCII) else f"sf-{at}" for at, name in enumerate(names)}


          def cost(text: str) -> int:
              """The bytes that a text takes once Argo has quoted it."""
              return len(text.encode()) + text.count('"') + text.count("\\") + 5 * sum(map(text.count, "<>&"))


          def facts_of(data: Data, blobs: Blobs) -> dict[str, Any]:
              """What an envelope tells Argo's expressions of a value that they cannot read."""
              if type(data) is list:
                  return {"len": blobs.length(data)}
              return {"@number": data["@number"]} if tag_of(data) == "@number" else {}


          class Packer:
              """Packs values for the store key `key`. `files` then says what belongs under it."""

              def __init__(self, blobs: Blobs, key: str, budget: int) -> None:
                  self.blobs, self.key, self.budget = blobs, key, max(budget, ALWAYS_INLINE)
                  self.files: dict[str, str] = {}

              def value(self, data: Data, batch: int | None = None) -> str:
                  """With `batch`, a list is laid out so that each pod of a map can load its own share."""
                  data = self.blobs.load(data)
                  if type(data) is list and '{"@items"' in _dumps(data[:1]):
                      data = self._inline_if_small(data)
                  facts = facts_of(data, self.blobs)
                  if self._fits(data) and not self.blobs.named_in(data):
                      return to_text(data)
                  if batch is None or type(data) is not list:
                      return to_text(self._envelope("", data if self._fits(data) else self.blobs.put_value(data), facts))
                  pods, whole, inline = pod_count(facts["len"], batch), [], self._fits(data) and facts["len"] == len(data)
                  items = self.blobs.items(data)
                  for pod in range(pods):
                      part = (next(items) for _ in range(*share(pod, pods, facts["len"])))
                      stored = list(part) if inline else self.blobs.put_items(part)
                      self._envelope(f"/items/{pod}of{pods}", stored, {})
                      whole += stored
                  index: Data = whole
                  if not self._fits(whole):
                      stored = self.blobs.put_value(whole)
                      self.include([stored["@stored"]], "/list")
                      index = {"@at": self.key + "/list", "@": stored}
                  return to_text({"@at": self.key + "/items", "by": pods, **facts, "@": index})

              def items(self, items: list[Data]) -> str:
                  """A pod's share of a gathered list. With its final comma it is not JSON, so Argo leaves it as it is."""
                  items = self._inline_if_small(items)
                  if not self._fits(items):
                      single = len(items) == 1 and tag_of(items[0]) != "@items"
                      items = [self.blobs.put_value(items[0])] if single else self.blobs.put_items(self.blobs.items(items))
                  if self.blobs.named_in(items):
                      items = [{**self._envelope("", items, {}), "@": items[0]}, *items[1:]]
                  return to_text(items)[1:-1] + ","

              def _inline_if_small(self, items: list[Data]) -> list[Data]:
                  sizes = (os.path.getsize(self.blobs.path(item["@items"][0])) for item in items if tag_of(item) == "@items")
                  return list(self.blobs.items(items)) if sum(sizes) <= self.budget else items

              def _fits(self, data: Data) -> bool:
                  single = data[0] if type(data) is list and len(data) == 1 else data
                  if type(single) in (int, float) or tag_of(single) == "@enum":  # Argo compares these.
                      return True
                  text = _dumps(data)
                  return len(text) <= self.budget and cost(to_text(data)) <= self.budget

              def _envelope(self, folder: str, data: Data, facts: dict[str, Any]) -> Data:
                  self.include(self.blobs.named_in(data), folder)
                  return {"@at": self.key + folder, **facts, "@": data}

              def include(self, digests: Iterable[str], folder: str = "") -> None:
                  for key in digests:
                      path = self.blobs.path(key)
                      self.files[f"{folder}/{key}/{os.path.basename(path)}"[1:]] = path
