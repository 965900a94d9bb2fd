"""Hugging Face folders: their configs and weights, to and from ours."""
