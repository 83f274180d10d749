"""What a model becomes when it meets data, and every question that can be asked of that."""
