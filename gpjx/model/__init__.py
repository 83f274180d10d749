"""From a model and the user's data to a solver's system, and from that to the likelihood."""
