"""A private copy of a workspace for each fork."""
