"""No task may be able to start while an output that it names is missing: some releases of Argo then hang."""

import json
import re

_NAMED = re.compile(r"tasks(?:\.([-\w]+)|\['([-\w]+)'\])\.outputs\??\.parameters(?:\.([-\w]+)|(?:\?\.)?\['([-\w]+)'\])")


def _outputs_named(part):
    return {(match[1] or match[2], match[3] or match[4]) for match in _NAMED.finditer(json.dumps(part))}


def check_outputs_exist(spec):
    templates = {template["name"]: template for template in spec["templates"]}
    for template in (template for template in templates.values() if "dag" in template):
        tasks = {task["name"]: task for task in template["dag"]["tasks"]}
        succeeded = {}  # For each task, those that are sure to have succeeded when it starts.
        for name, task in tasks.items():
            terms = task["depends"].split(" && ") if "depends" in task else []
            assert all(re.fullmatch(r"[-\w]+\.(Succeeded|Daemoned|Omitted)|sf-runtime", term) for term in terms), task
            needs = [term.partition(".")[0] for term in terms if term.endswith((".Succeeded", ".Daemoned"))]
            succeeded[name] = set(needs).union(*(succeeded[need] for need in needs))
            for producer, output in _outputs_named(task):
                assert producer in succeeded[name], f"{name} may start without {producer}"
                assert "withSequence" not in tasks[producer], f"{name} reads a fan-out, which may be empty"
                assert _declares(templates, tasks[producer], output)
        for output in template.get("outputs", {}).get("parameters", ()):
            for producer, parameter in _outputs_named(output):
                assert _declares(templates, tasks[producer], parameter)
                chain = [tasks[name] for name in (producer, *succeeded[producer])]
                if any(key in task for task in chain for key in ("when", "withSequence", "continueOn")):
                    expression = output["valueFrom"].get("expression", "")
                    guards = (f"tasks['{producer}'].status == 'Succeeded' ?", "['sf-when'] == 'true' ?")
                    assert any(guard in expression for guard in guards), f"{output['name']} may be missing"


def _declares(templates, task, name):
    outputs = templates[task["template"]].get("outputs", {}).get("parameters", ()) if "template" in task else None
    return outputs is None or name in (output["name"] for output in outputs)
