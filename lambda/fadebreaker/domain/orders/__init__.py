"""Orders: their validation, their classification, and each filler's window."""
