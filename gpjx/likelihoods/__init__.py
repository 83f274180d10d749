"""How y scatters about the curve."""
