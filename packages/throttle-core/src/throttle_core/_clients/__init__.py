"""Who the client is: addresses, proxies and keys."""
