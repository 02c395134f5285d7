"""From the words of a command, such as `x=rand:n --grid n/256`, to a launch."""
