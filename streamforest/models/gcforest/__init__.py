"""gcForest: multi-grained scanning, the cascade and its auxiliary estimators."""
