"""Tools for the tables of a SQLite or PostgreSQL database."""
