"""Shows reports and machines in the terminal, as an HTML page and as a Perfetto trace."""
