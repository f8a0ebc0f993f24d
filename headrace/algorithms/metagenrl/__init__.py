"""MetaGenRL (Kirsch et al. 2020, arXiv 1910.04098). agent.py has the update."""
