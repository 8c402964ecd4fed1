"""The web viewer behind `ledger ui`. It needs the `ui` extra, and none of it is public."""
