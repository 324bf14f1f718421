"""The errors that the client raises. Those that an op raises are in `_runtime.api`."""


class SugarflowError(Exception):
    """Something that the user can put right. The message says what and how."""


class ClusterError(SugarflowError):
    """The cluster or its artifact store could not be reached, or refused a request."""
