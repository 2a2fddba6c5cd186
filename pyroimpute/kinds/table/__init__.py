"""Tables: a Gaussian over each row, networks that correct it, and a chain of cells."""
