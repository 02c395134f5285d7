"""`drywarp diff`: compares two reports, figure by figure and line by line."""
