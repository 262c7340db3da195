"""The old place of `model_role_warning`, until `doctor` imports it from `turns.run_policy`."""

from ..turns.run_policy import model_role_warning

__all__ = ["model_role_warning"]
