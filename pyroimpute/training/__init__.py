"""The one training loop, and what it is given: batches, a budget and an optimiser."""
