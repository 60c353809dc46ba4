"""Paths and lists: which rules apply to a request."""
