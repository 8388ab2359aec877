"""Shared budgets: each ledger's home worker keeps it, and sessions' workers send it orders."""
