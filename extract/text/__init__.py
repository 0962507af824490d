"""Phrases: their words, their subject, and the words' frozen vectors."""
