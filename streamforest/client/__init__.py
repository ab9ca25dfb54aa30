"""The service's Python clients. They import neither Numba nor scikit-learn."""

from streamforest.client.client import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]
