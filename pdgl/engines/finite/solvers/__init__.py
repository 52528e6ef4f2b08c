"""The methods, and the certificate that judges them."""
