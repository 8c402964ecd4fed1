"""Going back: backtracks, previews, undos, and telling the model. Start at backtrack.py."""
