"""The one place that reads a table file, however a person or a spreadsheet saved it."""
