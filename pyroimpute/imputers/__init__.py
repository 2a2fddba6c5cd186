"""The trained model as Python users hold it, for each kind of data."""
