"""Whether a build has built and tested a node, so that it may be published."""
