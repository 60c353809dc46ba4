"""A request, its client's address, the rate-limit headers, and a refusal's response."""
