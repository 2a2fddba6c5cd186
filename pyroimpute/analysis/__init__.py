"""Scores and plots of trained models, and pooled analyses."""
