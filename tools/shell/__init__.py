"""The shell tool of a `Workspace`. It logs and undoes its changes as the file tools do."""
