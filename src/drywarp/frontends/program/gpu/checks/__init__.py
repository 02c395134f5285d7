"""What `drywarp check` finds between the launches of a program, and in its host code."""
