"""Maximise the marginal likelihood, or integrate over it. Start reading at `fit.py`."""
