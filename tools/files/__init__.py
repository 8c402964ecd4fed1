"""The file tools of a `Workspace`."""
