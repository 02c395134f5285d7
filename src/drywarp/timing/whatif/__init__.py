"""Times a launch again with the cause of a loss removed."""
