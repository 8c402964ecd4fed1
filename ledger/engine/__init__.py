"""What acts on a log: calls, deliveries, undos, backtracks and recovery."""
