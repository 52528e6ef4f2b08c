"""A solve that comes again and again, recorded once and then repeated as bare arithmetic."""
