"""Section IV of the DMKL paper on a site's data: a comparison of models on a twin of the plant."""
