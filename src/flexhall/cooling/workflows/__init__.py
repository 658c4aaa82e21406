"""The operations of a campaign, which connect its repository to the advisor and the analyses.

pandas and JAX each take up to a second to import, so the functions here import the modules that
need them lazily.
"""
