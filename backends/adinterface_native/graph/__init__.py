"""A recorded program, and the rewrites that make it cheaper."""
