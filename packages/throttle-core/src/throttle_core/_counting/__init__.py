"""The algorithms, a batch of changes, and `advance`, which makes all of them or none.

Nothing outside an algorithm's file knows what its states hold. throttle-redis has a Lua
implementation of each, and tests hold the two equal.
"""
