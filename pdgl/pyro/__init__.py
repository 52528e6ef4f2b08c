"""The way in and out of Pyro."""

from pdgl.pyro.cpds import params as params
