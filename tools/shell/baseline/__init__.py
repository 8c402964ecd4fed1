"""What a workspace held before a command, kept so that finding its changes costs little."""
