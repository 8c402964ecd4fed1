"""What the command and the viewer show, as data. Drawing it is left to them."""
