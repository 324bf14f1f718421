"""Ops: the decorator, signatures, types and settings."""
