"""Tables: rows of numbers, dates and labels. A new type of column is a class in `column_types`."""
