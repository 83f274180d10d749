"""Cholesky solvers behind one interface, `base.Solver`. Only this folder knows which is which."""
