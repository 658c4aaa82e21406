"""The models that the DMKL paper compares with."""
