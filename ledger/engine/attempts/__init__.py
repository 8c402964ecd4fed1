"""Entering a tool or an undo, and following it up. Start at attempt.py."""
