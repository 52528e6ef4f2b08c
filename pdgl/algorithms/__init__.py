"""Classic algorithms as focus programs, one a file, written only in the public API."""
