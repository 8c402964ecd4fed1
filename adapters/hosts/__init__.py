"""Undo for coding hosts, such as Codex and Claude Code, through their hooks.

A host runs `ledger_hook` at each event, which hands the event to the workspace's `server`. There,
the `recorder` logs each call before the host acts, and afterwards what it changed. The command
undoes and redoes `turns`.
"""
