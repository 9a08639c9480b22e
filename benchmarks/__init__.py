"""uwaga against the engines that one could pick instead. docs/speed.md has the method and the results."""
