"""Parts and views in any engine, and the two ways to commit a change to them."""
