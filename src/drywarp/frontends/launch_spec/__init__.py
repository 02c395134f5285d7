"""Turns the words of a command line, such as `x=rand:n --grid n/256`, into a launch."""
