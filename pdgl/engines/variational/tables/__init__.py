"""Handing finite variables to the finite engine."""
