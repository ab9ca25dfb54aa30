"""The service on Ray. Only this package imports Ray, and only `--ray` imports this package."""
