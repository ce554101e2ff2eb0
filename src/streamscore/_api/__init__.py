"""The public scorer classes and the functional metrics."""
