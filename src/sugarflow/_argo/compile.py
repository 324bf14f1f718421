"""From steps to DAG templates."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from .._runtime.plan import MAX_BATCHES, MAX_PODS
from .._runtime.protocol import BUCKET, CAUGHT, FAILURE, INDEX, OVER, STEP
from .._runtime.records import crash
from .._runtime.wire import MARK, cost, to_text
from . import native
from .dag import WHEN, Dag, Source
from .leaf import Leaves
from .names import input_names, output_names, readable_name, tag
from .options import DoesNotFit
from .pod_settings import late_parameter, locks, service_port
from .steps import Fan, Nest, Pod, Repeat, Step
from .translate import quoted

COUNT, TURN, STOP, DONE = "sf-count", "sf-turn", "sf-stop", "sf-done"
_GO_ON = {"failed": True, "error": True}
_MAX_TEMPLATE = 128 << 10
_ONE_LEVEL = 16  # A loop of more turns recurses on two levels, since Argo nests only 100 deep.


def _succeeded(task: str) -> str:
    return f"tasks['{task}'].status == 'Succeeded'"


def _number(name: str) -> str:
    return f"int(inputs.parameters['{name}'])"


def _check_size(pod: Pod, arguments: str) -> None:
    """Values move to the store when they are large, but the expression around them cannot."""
    if len(arguments) > _MAX_TEMPLATE // 2 and cost(re.sub(r"\{\{.*?\}\}", "0", arguments)) > _MAX_TEMPLATE:
        raise DoesNotFit(
            f"The expression that the step {pod.label!r} reads is over {_MAX_TEMPLATE >> 10} KiB when written out. "
            "Compute it in an op, or set fuse=True."
        )


class Compiler:
    def __init__(self, leaves: Leaves) -> None:
        self.leaves = leaves

    def fill(self, dag: Dag, steps: list[Step]) -> None:
        tasks: dict[Step, list[str]] = {}
        for step in steps:
            needs = list(dict.fromkeys(task for need in step.needs for task in tasks[need]))
            if isinstance(step, Pod) and "" in step.settled and len(steps) > len(tasks) + 1:  # A DAG needs one task.
                known = {**step.settled[""], **dict(zip(step.catch, ("true", "null"), strict=False))}
                dag.have.update({variable: Source(text, quoted(text)) for variable, text in known.items()})
                tasks[step] = needs
                continue
            add: Callable[[Dag, Any, list[str]], str] = getattr(self, "_" + type(step).__name__.lower())
            tasks[step] = [add(dag, step, needs)]

    def arguments(self, dag: Dag, pod: Pod) -> dict[str, str]:
        """A pod's arguments, but for those that say where it is."""
        names = input_names(pod, self.leaves.plan)
        given = {names[name]: dag.argument(expr) for name, expr in pod.inputs.items()}
        _check_size(pod, "".join(given.values()))
        if pod.bucket is not None and pod.over:
            given[BUCKET] = dag.value(pod.bucket[0]).tag
        elif pod.bucket is not None:  # Store keys differ from run to run, and the digests beside them do not.
            texts = f"join([{', '.join(dag.value(expr).code for expr in pod.bucket)}], ',')"
            given[BUCKET] = Source.of_code(
                f"""sprig.sha256sum(sprig.regexReplaceAll('"@at":"[^"]*"', {texts}, ''))"""
            ).tag
        return {**given, **self._late(dag, pod)}

    def _late(self, dag: Dag, step: Pod | Nest) -> dict[str, str]:
        """Settings from run time. They keep only the letters of a name or a quantity, so they stay text."""
        return {
            late_parameter(name, at): Source.of_code(
                f"sprig.regexReplaceAll('[^-a-zA-Z0-9_./:@]', trim({dag.value(expr).code}, '\" '), '_')"
            ).tag
            for name, exprs in step.late.items()
            for at, expr in enumerate(exprs)
        }

    def _leaf(self, dag: Dag, pod: Pod, arguments: dict[str, str], needs: Iterable[str], *, own: bool = False) -> str:
        kind = pod.settings.get("native", {}).get("kind")
        if kind == "approval":
            return native.approval(dag, pod, arguments, list(needs))
        if kind == "template":
            return native.existing(self.leaves, dag, pod, arguments, list(needs))
        task = dag.add(pod.label, self.leaves.template_for(pod, arguments), arguments, needs, own=own)
        dag.tasks[task]["argo"] = pod.settings.get("argo", {}).get("task", {})
        dag.have.update({pod.outputs[field]: Source.of_task(task, name) for field, name in output_names(pod).items()})
        return task

    def _pod(self, dag: Dag, pod: Pod, needs: list[str]) -> str:
        if pod.settled:
            return self._unless_settled(dag, pod, dag.place(pod.address), {}, needs)
        if not pod.catch and not pod.guarded:
            return self._leaf(dag, pod, {**dag.place(pod.address), **self.arguments(dag, pod)}, needs)
        wrapper = dag.inside(f"{pod.label}-{'catch' if pod.catch else 'if-needed'}")
        given = self.arguments(dag, pod) if pod.catch else {}
        if pod.catch:
            self._caught(wrapper, pod, "", {name: wrapper.input(name).tag for name in given})
        else:
            self._guarded(wrapper, pod)
        task = dag.add(pod.label, wrapper, {**dag.place(pod.address), **given}, needs)
        dag.adopt(task, wrapper)
        return task

    def _unless_settled(
        self, dag: Dag, pod: Pod, place: dict[str, str], given: dict[str, str], needs: list[str]
    ) -> str:
        """Start the pod only at those indices for which the run that is resumed has no result."""
        wrapper, settled = dag.inside(f"{pod.label}-resumed", indexed=bool(pod.over)), pod.settled
        pod.settled, pod.address = {}, ""
        passed = {**wrapper.place(""), **{name: wrapper.input(name).tag for name in given}}
        call = self._leaf(wrapper, pod, passed, ()) if pod.over else self._pod(wrapper, pod, [])
        index = wrapper.input(INDEX).code if wrapper.indexed else "''"
        wrapper.tasks[call]["when"] = Source.of_code(f"{index} not in [{', '.join(map(quoted, settled))}]").tag
        for variable in [*pod.outputs.values(), *pod.catch]:
            caught = dict(zip(pod.catch, ("true", "null"), strict=False))
            texts = (
                f"{quoted(at)}: {quoted({**it, **caught}[variable] + ',' * bool(pod.over))}"
                for at, it in settled.items()
            )
            earlier = f"{{{', '.join(texts)} }}[{index}]"
            wrapper.have[variable] = Source.of_code(f"{_succeeded(call)} ? {wrapper.source(variable).code} : {earlier}")
        for field, name in output_names(pod).items() if pod.over else ():
            wrapper.output(name, wrapper.have[pod.outputs[field]])
        task = dag.add(pod.label, wrapper, {**place, **given}, needs)
        dag.adopt(task, wrapper)
        return task

    def _caught(self, dag: Dag, pod: Pod, address: str, arguments: dict[str, str]) -> None:
        """The only task of `dag`, since Argo allows `continueOn` only where there is no `depends`."""
        task = self._leaf(dag, pod, {**dag.place(address), CAUGHT: "yes", **arguments}, ())
        dag.tasks[task]["continueOn"] = _GO_ON
        ok, error = _succeeded(task), crash("its pod was lost, or its process ended without a result")
        lost = to_text({"@record": "Failure", "step": "?", "error_type": error["type"], "message": error["message"]})
        lost = lost.replace('"?"', f'{{"@path":["{dag.step}{address}","{dag.index}"] }}')
        reported = f"(tasks['{task}'].outputs?.parameters?.['{FAILURE}'] ?? 'null')"
        for variable in pod.outputs.values():
            dag.have[variable] = Source.of_code(f"{ok} ? {dag.have[variable].code} : 'null'")
        dag.have[pod.catch[0]] = Source.of_code(f"{ok} ? 'true' : 'false'")
        dag.have[pod.catch[1]] = Source.of_code(f"{ok} ? 'null' : {reported} != 'null' ? {reported} : '{lost}'")

    def _guarded(self, dag: Dag, pod: Pod) -> None:
        translation = dag.translation()
        text = translation.text(pod.inputs["value"])
        task = self._leaf(dag, pod, {**dag.place(""), **self.arguments(dag, pod)}, ())
        dag.tasks[task]["when"] = Source.of_code(f"!({translation.guard()})").tag
        variable = pod.outputs["value"]
        dag.have[variable] = Source.of_code(f"{_succeeded(task)} ? {dag.have[variable].code} : {text}")

    def _nest(self, dag: Dag, nest: Nest, needs: list[str]) -> str:
        if nest.cleanup and not nest.steps:
            nest.cleanup.address = nest.address + nest.cleanup.address
            return self._pod(dag, nest.cleanup, needs)
        inner, given = dag.inside(nest.label), self._late(dag, nest)
        inner.inputs.update(dict.fromkeys(given))
        inner.fields = {**_parallelism(nest), **locks(nest.settings, {k: len(v) for k, v in nest.late.items()})}
        if nest.condition and nest.taken:
            given[WHEN] = Source.of_code(f"string({dag.translation().truth(nest.condition)})").tag
            inner.have[nest.taken] = inner.input(WHEN)
        if nest.service:
            inner.daemon, port = self._pod(inner, nest.service, []), str(service_port(nest.service.settings))
            inner.have[nest.served["host"]] = Source(
                f'"{{{{tasks.{inner.daemon}.ip}}}}"', f"toJson(tasks['{inner.daemon}'].ip)"
            )
            inner.have[nest.served["port"]] = Source(port, quoted(port))
        if nest.cleanup:
            self._with_cleanup(inner, nest, nest.cleanup)
        else:
            self.fill(inner, nest.steps)
        for first in [name for name in inner.tasks if inner.daemon and name != inner.daemon][:1]:
            # Argo 3.6 takes a service that ends early for a success, and omits the steps.
            native.fail_if(inner, f"{first}.Omitted", "true", "the service ended early")
        task = dag.add(nest.label, inner, {**dag.place(nest.address), **given}, needs)
        dag.adopt(task, inner)
        return task

    def _with_cleanup(self, dag: Dag, nest: Nest, pod: Pod) -> None:
        """A task after success, so that its own failure counts. A hook otherwise, since hooks run also after a stop."""
        body = dag.inside("guarded-steps")
        self.fill(body, nest.steps)
        steps = dag.add("steps", body, dag.place(""))
        dag.adopt(steps, body)
        call = dag.tasks.pop(self._pod(dag, pod, [steps]))
        # This DAG fails only at a stop, which cuts its pod short. A pod's own hook would not run then.
        tried, address, pod.address = dag.inside(f"{pod.label}-cleanup"), pod.address, ""
        task = self._pod(tried, pod, [])
        tried.tasks[task]["continueOn"] = _GO_ON
        tried.output(DONE, f"string({_succeeded(task)})")
        last = dag.add(pod.label, tried, dag.place(address), [steps])
        native.fail_if(dag, f"{last}.Succeeded", f"{Source.of_task(last, DONE).code} != 'true'", "the cleanup failed")
        for name in (steps, last):
            hook = {
                "template": call["template"],
                "arguments": call["arguments"],
                "expression": f"!({_succeeded(name)})",
            }
            dag.tasks[name]["hooks"] = {"exit": hook}

    def _fan(self, dag: Dag, fan: Fan, needs: list[str]) -> str:
        wrapper, batch = dag.inside(f"{fan.label}-map"), fan.settings.get("batch")
        wrapper.fields = _parallelism(fan)
        given, number = {COUNT: dag.value(fan.count).tag}, f"int({wrapper.input(COUNT).code})"
        spread = f"min(int(ceil({number} / {batch})), {MAX_BATCHES})" if batch else f"min({number}, {MAX_PODS})"
        pods = Source.of_code(spread if fan.pod else number)
        one_by_one = f"{_number(COUNT)} <= {MAX_PODS}"
        tasks: list[tuple[str, dict[str, str]]] = []
        if fan.pod:
            passed = {**self.arguments(dag, fan.pod), OVER: self._over(dag, fan.pod)}
            given.update(passed)
            arguments = {name: wrapper.input(name).tag for name in passed}
            if all(source[0] in ("var", "lit", "text", "range", "if") for source in fan.pod.over.values()):
                arguments[OVER] = _own_share(Source.of_input(OVER).code, pods)
            place = wrapper.place(fan.pod.address, f"/{{{{item}}}}of{pods.tag}")
            fan.pod.label = fan.pod.label if fan.steps is None else "batches"
            if fan.pod.settled:
                task = self._unless_settled(wrapper, fan.pod, place, arguments, [])
            else:
                task = self._leaf(wrapper, fan.pod, {**place, **arguments}, ())
            runs = pods.tag if fan.steps is None else Source.of_code(f"{one_by_one} ? 0 : {pods.code}").tag
            wrapper.tasks[task]["withSequence"] = {"count": runs}
            names = {fan.pod.outputs[field]: name for field, name in output_names(fan.pod).items()}
            tasks.append((task, {outer: names[source] for outer, (_, source) in fan.gather.items() if source}))
        if fan.steps is not None:
            task, names = self._items(wrapper, fan, fan.steps, pods)
            runs = Source.of_code(f"{one_by_one} ? {_number(COUNT)} : 0").tag if fan.pod else tag(COUNT)
            wrapper.tasks[task]["withSequence"] = {"count": runs}
            tasks.append((task, names))
        outputs = {}
        for outer in fan.gather:
            outputs[outer] = readable_name(outer, wrapper.outputs)
            wrapper.output(
                outputs[outer],
                _gathered(wrapper, [(task, names[outer]) for task, names in tasks], fan.keys[outer], pods),
            )
        task = dag.add(fan.label, wrapper, {**dag.place(fan.address), **given}, needs)
        dag.have.update({outer: Source.of_task(task, name) for outer, name in outputs.items()})
        return task

    def _over(self, dag: Dag, pod: Pod) -> str:
        return "{" + ",".join(f"{to_text(item)}:{dag.spelled(source)}" for item, source in pod.over.items()) + "}"

    def _items(self, wrapper: Dag, fan: Fan, steps: list[Step], pods: Source) -> tuple[str, dict[str, str]]:
        body = wrapper.inside(f"{fan.label}-item", indexed=True)
        wrapper.have[fan.index] = Source("{{item}}", "")
        wrapper.have.update(
            {name: Source(_own_share(wrapper.value(expr).code, pods), "") for name, expr in fan.lists.items()}
        )
        if len(steps) == 1 and isinstance(only := steps[0], Pod) and only.catch and not only.settled:
            self._caught(body, only, only.address, self.arguments(body, only))
        else:
            self.fill(body, _unwrapped(steps))
        names = {}
        for outer, (source, _) in fan.gather.items():
            names[outer] = readable_name(outer, body.outputs)
            body.output(names[outer], f"{body.source(str(source)).code} + ','")
        return wrapper.add(fan.label, body, wrapper.place("/-", f"/{{{{item}}}}of{tag(COUNT)}")), names

    def _repeat(self, dag: Dag, repeat: Repeat, needs: list[str]) -> str:
        assert repeat.give_up
        wrapper, turn = dag.inside(f"{repeat.label}-loop"), dag.inside(f"{repeat.label}-turn")
        turn.step, turn.index = f"{tag(STEP)}/-", f"{turn.index}/{turn.input(TURN).tag}"
        names = {}
        for variable in repeat.first:
            names[variable] = readable_name(variable, turn.inputs)
            turn.have[variable] = turn.input(names[variable])
        turn.input(STOP)
        self.fill(turn, _unwrapped(repeat.steps))
        state = {names[variable]: turn.value(expr) for variable, expr in repeat.next.items()}
        stride = repeat.limit if repeat.limit <= _ONE_LEVEL else math.isqrt(repeat.limit - 1) + 1
        _recurse(turn, state, turn.translation().truth(repeat.until), 1, _number(STOP), stride)
        top, start = turn, {STOP: str(repeat.limit)}
        if stride < repeat.limit:
            top, start = dag.inside(f"{repeat.label}-turns"), {}
            passed = {name: top.input(name).tag for name in (TURN, *names.values())}
            stop = Source.of_code(f"min({_number(TURN)} + {stride}, {repeat.limit})").tag
            task = top.add(repeat.label, turn, {**top.place(""), **passed, STOP: stop})
            state = {name: Source.of_task(task, name) for name in names.values()}
            done = f"{Source.of_task(task, DONE).code} == 'true'"
            _recurse(top, state, done, stride, str(repeat.limit), -(-repeat.limit // stride))
        first = {names[variable]: wrapper.value(expr).tag for variable, expr in repeat.first.items()}
        task = wrapper.add(repeat.label, top, {**wrapper.place(""), TURN: "0", **start, **first})
        give_up = self._leaf(
            wrapper, repeat.give_up, {**wrapper.place(""), **self.arguments(wrapper, repeat.give_up)}, [task], own=True
        )
        wrapper.tasks[give_up]["when"] = Source.of_code(f"{Source.of_task(task, DONE).code} != 'true'").tag
        wrapper.have.update({result: Source.of_task(task, names[variable]) for result, variable in repeat.last.items()})
        task = dag.add(repeat.label, wrapper, dag.place(repeat.address), needs)
        dag.adopt(task, wrapper)
        return task


def _parallelism(step: Nest | Fan) -> dict[str, Any]:
    return {"parallelism": step.settings["parallelism"]} if "parallelism" in step.settings else {}


def _unwrapped(steps: list[Step]) -> list[Step]:
    """The steps of a workflow that is the whole of a body need no DAG of their own."""
    only = steps[0] if len(steps) == 1 else None
    return only.steps if isinstance(only, Nest) and not only.address and not only.settings and not only.late else steps


def _recurse(dag: Dag, state: dict[str, Source], done: str, stride: int, stop: str, times: int) -> None:
    """End `dag` by calling it again, with `state`, unless the loop is done or has come to `stop`."""
    following = f"{_number(TURN)} + {stride}"
    arguments = {name: tag(name) for name in dag.inputs}
    arguments.update({TURN: Source.of_code(following).tag, **{name: source.tag for name, source in state.items()}})
    again = dag.add("next", dag, arguments, dag.ends(), own=True)
    dag.tasks[again]["when"], dag.recursions = Source.of_code(f"!({done}) && {following} < {stop}").tag, times - 1
    for name, code in {**{name: source.code for name, source in state.items()}, DONE: f"string({done})"}.items():
        dag.output(name, f"{_succeeded(again)} ? {Source.of_task(again, name).code} : {code}")


def _own_share(code: str, pods: Source) -> str:
    """A list's text with its store keys narrowed to one pod's part. Argo fills in the item after it has run this."""
    count = f"string{pods.code}"
    return Source.of_code(
        f"""replace({code}, '","by":' + {count} + ',', '/{{' + '{{item}}' + '}}of' + {count} + '",')"""
    ).tag


def _gathered(wrapper: Dag, outputs: list[tuple[str, str]], keys: list[str], pods: Source) -> str:
    """Code that joins the items' texts into one list. One key for each pod that writes stands for the items' own."""
    joined = " + ".join(
        f"({_succeeded(task)} ? join(fromJSON({Source.of_task(task, name).code})) : '')" for task, name in outputs
    )
    whole = f"'[' + trimSuffix({joined}, ',') + ']'"
    if not keys:
        return whole
    own = f"sugarflow/{{{{workflow.uid}}}}{tag(STEP)}"  # The other keys are those of an earlier run.
    envelopes = "".join(
        f'{MARK}{own * key.startswith("/")}{key}{wrapper.index}","by":{pods.tag},"len":{tag(COUNT)},"@":'
        for key in keys
    )
    stripped = f"sprig.regexReplaceAll({quoted(chr(92) + MARK + '[^' + chr(34) + ']*' + chr(34) + ',')}, list, '{{')"
    return f"let list = {whole}; list contains '{MARK}' ? '{envelopes}' + {stripped} + {quoted('}' * len(keys))} : list"
