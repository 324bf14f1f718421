"""Print the number of steps in the Argo Workflow or Kubeflow pipeline on standard input."""

import sys

import yaml


def pods_of(name: str, templates: dict[str, dict]) -> int:
    if "dag" not in templates[name]:
        return 1
    return sum(pods_of(task["template"], templates) for task in templates[name]["dag"]["tasks"])


manifest = yaml.load(sys.stdin, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
if "pipelineInfo" in manifest:
    print(len(manifest["root"]["dag"]["tasks"]))
else:
    spec = manifest["spec"]
    print(pods_of(spec["entrypoint"], {template["name"]: template for template in spec["templates"]}))
