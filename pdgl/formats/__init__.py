"""Text and files to and from the IR."""
