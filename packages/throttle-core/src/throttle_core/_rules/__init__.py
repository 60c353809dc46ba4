"""A rule: its arguments, its key and its paths, and the rules and lists of one limiter."""
