"""Steps that reach outside the run, built from ordinary ops and settings."""
