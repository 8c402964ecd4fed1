"""Where logs are kept: the database, its tables, leases, and reading it all back."""
