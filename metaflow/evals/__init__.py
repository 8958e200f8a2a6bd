"""Scoring a script on fixed cases, and having it rewritten from the ones that it fails."""
