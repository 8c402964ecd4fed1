"""Admitting a call: validate, replay, guard, take the turn and log. Start at call.py."""
