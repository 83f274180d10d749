"""How a kernel or a likelihood declares its parameters, so that a fit need know nothing else."""
