"""Kubernetes, Argo Server and the artifact store."""
