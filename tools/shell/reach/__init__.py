"""How far a command reaches, judged from its text. It is evidence for a flag, and stops nothing."""
