"""The image's health check: exit with 0 if the server in this container is ready."""

import http.client
import os
import ssl
import sys

port = int(os.environ["TRANSOM_PORT"])
connection = http.client.HTTPConnection("127.0.0.1", port)
if os.environ.get("TRANSOM_SSL_CERTFILE"):
    # The certificate names the service and not loopback, and nothing secret is sent.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection = http.client.HTTPSConnection("127.0.0.1", port, context=context)
connection.request("GET", "/readyz")
sys.exit(connection.getresponse().status != 200)
