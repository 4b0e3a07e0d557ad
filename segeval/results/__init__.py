"""Records, and the folder that stores them."""
