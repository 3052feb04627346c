"""Reads what a run produced: reports, exports, transcripts and the findings of studies."""
