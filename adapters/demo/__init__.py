"""What `ledger demo` runs: a scripted agent, and the world that it acts on."""
