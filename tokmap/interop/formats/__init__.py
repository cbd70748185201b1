"""One module for each foreign format, and the table that lists them."""
