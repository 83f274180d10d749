"""Summaries and checks, made from plain records and never from a posterior."""
