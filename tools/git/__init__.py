"""What a command did to a repository's HEAD, refs, index and stash, and taking that back."""
