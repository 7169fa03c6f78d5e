"""In the next commit."""
