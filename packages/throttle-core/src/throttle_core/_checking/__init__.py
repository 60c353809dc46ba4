"""From a request to its decision: the plan, the call to the store, and what is settled later."""
