"""`ledger experiment`: plain retries, backtracking alone and the full policy, side by side."""
