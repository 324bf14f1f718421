"""From a plan to manifests. Pure: no network, and the same bytes everywhere."""
