"""The O(n) solver: a Kalman filter forwards, and smoothers backwards.

The filter's scaled innovations are L⁻¹Z for the Cholesky factor L of V, so it is a Cholesky
solver too. Start reading at `solver.py`.

Reference: Durbin and Koopman, Time Series Analysis by State Space Methods (2012), chapters 4, 7.
"""
