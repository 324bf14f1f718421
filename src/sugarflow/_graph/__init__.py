"""Workflows as users build them: references, steps, control flow, checks, and lowering to a plan."""
