"""Work on a whole store: erase, purge, export, import, verify and migrate."""
