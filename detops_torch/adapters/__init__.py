"""What `convert` knows of other libraries, one module each. None of them is a dependency."""
