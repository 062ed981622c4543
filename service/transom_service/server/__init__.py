"""The processes of `transom serve`: the socket, connections, workers and shutdown."""
