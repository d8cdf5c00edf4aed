"""Judges: tools that tell pairs that see one place from doppelgangers, which only look as if they did."""
