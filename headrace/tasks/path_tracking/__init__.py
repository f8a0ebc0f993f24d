"""A car that follows a winding road at 20 m/s, after Guan et al. 2021 (arXiv 2102.11513)."""
