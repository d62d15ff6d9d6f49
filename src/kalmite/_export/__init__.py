"""One model as a self-contained C header."""
