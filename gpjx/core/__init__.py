"""Plumbing that knows nothing of statistics: pytrees, precision, padding, threads and checks."""
