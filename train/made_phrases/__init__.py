"""Phrases made from detections, such as "left dog" and "man in red". Their anchor is known, so they train directly."""

from arca.train.made_phrases.speaker import MadePhrases, Speaker, speaker_for

__all__ = ["MadePhrases", "Speaker", "speaker_for"]
