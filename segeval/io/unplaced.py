from segeval.io.headers import unplaced_grid

__all__ = ["unplaced_grid"]
