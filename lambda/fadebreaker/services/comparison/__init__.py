"""Compares the enforced decider with a shadow policy or, on a dry-run stack, with the cron."""
