"""The report: one HTML page, for a reader who has neither Python nor the theory."""
