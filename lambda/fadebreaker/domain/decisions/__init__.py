"""The policy, and every change that it makes to a filler's state."""
