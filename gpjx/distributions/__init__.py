"""The distributions that results come as."""
