"""Tables and HTML pages for `backtest` and `report`. The Lambda bundle does not import them."""
