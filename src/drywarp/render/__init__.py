"""Reports and other results, shown to people."""
