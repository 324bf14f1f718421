"""A scikit-learn sweep with a quality gate: `sugarflow run examples/sweep/flow.py`."""
