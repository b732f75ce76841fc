"""The named conventions by which data is read when nothing is declared."""
