"""The one distribution over completions: its draws, its density and its mean."""
