"""What the command line prints for each result. This package is not in the Lambda bundle."""
