"""A request, a response, the header styles and the refusal's body."""
