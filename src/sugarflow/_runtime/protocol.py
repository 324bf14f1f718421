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
