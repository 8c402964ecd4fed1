"""Declaring a tool: its options, hooks and arguments."""
