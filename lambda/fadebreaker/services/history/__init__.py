"""Order statistics that sweeps store and that `report` reads."""
