"""Write a site file from an operator's own files."""
