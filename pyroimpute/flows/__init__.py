"""Conditional flows that have an exact density at any point."""

from pyroimpute.flows.stack import Flow

__all__ = ["Flow"]
