"""Encoders and decoders for each kind of data."""
