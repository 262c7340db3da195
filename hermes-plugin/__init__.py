"""What Hermes loads: the provider names, which must hold even when the package behind them is gone.

Only the standard library and Hermes are imported here. The package is imported by the first request.
"""

from .registration import register_providers

register_providers()
