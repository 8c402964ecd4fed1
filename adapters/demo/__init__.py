"""`ledger demo`: a scripted agent is killed, resumes and backtracks, and the world is checked."""

from ledger.adapters.demo.show import show_demo

__all__ = ["show_demo"]
