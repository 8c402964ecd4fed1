"""A support service for two shops, to be copied. See docs/how-to/serve-on-the-web.md."""
