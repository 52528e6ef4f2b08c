"""Running a program on tensors."""
