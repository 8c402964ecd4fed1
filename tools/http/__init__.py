"""Tools made from HTTP requests."""
