"""Declaring a tool: its options, hooks and arguments, and the registry that finds it by name."""
