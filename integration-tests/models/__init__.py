"""Generated inputs, and the answers they must give, computed without Thawline."""
