"""From the X and y that users pass to the rows that the core reads."""
