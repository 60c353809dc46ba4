"""From access logs, as servers write them, to one stream of requests."""
