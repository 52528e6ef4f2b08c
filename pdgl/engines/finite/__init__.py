"""The engine for finite variables."""
