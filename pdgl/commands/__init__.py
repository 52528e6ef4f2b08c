"""One command a file: an `EXAMPLE`, `add_options(parser)`, and `main(options)`, whose docstring is
its help.

Each imports its engines only when it runs, so that start-up is short and tables need no torch.
They share `options`, `inputs`, `solving` and `outcomes`.
"""
