"""The short lane, which the commonest requests take past the making of a plan and a verdict.

Where the rules that apply call nothing of the app's and only count, every client's plan is the same
but for its keys. So one is drawn up once, by the planner, and a request that passes builds nothing
that nobody reads. The arithmetic is the algorithms' own, and tests hold both ways equal.
"""
