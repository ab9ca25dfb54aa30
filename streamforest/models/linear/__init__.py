"""Online Bayesian linear models over hashed sparse features."""
