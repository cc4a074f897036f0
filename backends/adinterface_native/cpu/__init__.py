"""Running a plan on the CPU, as C."""
