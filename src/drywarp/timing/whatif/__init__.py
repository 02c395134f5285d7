"""Times a launch again with one thing changed, to find how much time the change would save."""
