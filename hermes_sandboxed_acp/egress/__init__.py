"""The container's only way to the network: proxy, TLS and credential broker."""
