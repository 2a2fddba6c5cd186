"""The user's data to `Batch`es, and back exactly."""
