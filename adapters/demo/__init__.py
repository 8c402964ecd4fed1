"""`ledger demo`: a scripted agent, the world that it acts on, and the show around them."""
