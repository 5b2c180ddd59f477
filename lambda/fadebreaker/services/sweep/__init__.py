"""The scheduled run. `run` lists its stages, and each other module is one stage."""
