"""A batch of changes, and `advance`, which makes all of them or none."""
