"""Data as users hold it, turned into float64 arrays or an error that says what is wrong."""
