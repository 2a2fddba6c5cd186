"""The one training loop, and what it is run with."""
