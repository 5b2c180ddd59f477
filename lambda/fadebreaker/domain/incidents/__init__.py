"""Detection of platform incidents, in which fades are not the fillers' fault."""
