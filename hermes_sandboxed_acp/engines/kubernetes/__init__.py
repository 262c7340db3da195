"""Kubernetes: one pod a sandbox."""
