"""AWS clients, and the calls that belong to no source, store or publisher."""
