"""Stands where a sampler stands, for envs that run elsewhere: it answers with actions, and stores their steps."""
