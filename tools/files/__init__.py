"""The file and shell tools of a `Workspace`."""
