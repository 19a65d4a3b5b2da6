"""Audit the confidence of medical vision-language models."""
