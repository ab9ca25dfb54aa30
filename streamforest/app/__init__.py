"""The FastAPI application: routes, authentication, admission control and request parsing."""
