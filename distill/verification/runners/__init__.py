"""Running a policy's source file in its own language."""
