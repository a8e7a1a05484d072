"""Execution providers: naming them, starting them, and reaching their memory."""

from ortkit.providers.provider import Provider

__all__ = ["Provider"]
