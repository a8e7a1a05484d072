"""Execution providers: naming them, starting them, and reaching their memory."""
