"""The Hermes Agent provider. The only package that imports Hermes."""
