"""Manifests that are kept in a repository or on a cluster, and started later."""
