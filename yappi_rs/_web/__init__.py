"""What the ASGI and WSGI middlewares and the hook share."""
