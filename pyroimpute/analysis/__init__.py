"""Scores and plots of trained models."""
