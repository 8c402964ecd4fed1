"""What a log holds and what it means: events, and the folds over them. No I/O happens here."""
