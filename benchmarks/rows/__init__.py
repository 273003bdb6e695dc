"""Each module here has ROWS, which maps a row's name to a function from a device to a Row."""
