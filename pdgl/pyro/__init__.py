"""The way in and out of Pyro."""
