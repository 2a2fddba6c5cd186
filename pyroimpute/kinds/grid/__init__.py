"""Grids: figures, photographs, signals, volumes and tokens."""
