"""Pictures of workflows and runs."""
