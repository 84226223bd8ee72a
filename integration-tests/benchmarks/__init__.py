"""Times Thawline beside its peers, and checks that they give the same answers."""
