"""The store protocol, the memory store, and what happens when a store fails."""
