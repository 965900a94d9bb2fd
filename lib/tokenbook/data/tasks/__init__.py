"""Synthetic tasks. Their ground truth is known, so a model's errors can be counted."""
