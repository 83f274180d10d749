"""The columns whose coefficients have a flat prior, shared by the GP and linear regression."""
