"""Certificates for servers that the tests start."""

from support.programs import run


def self_signed(folder):
    """A PEM file with a key and a certificate for 127.0.0.1 that signs itself."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1 -keyout key -out certificate"
    run(*command.split(), cwd=folder)
    both = folder / "both"
    both.write_text("".join((folder / name).read_text() for name in ("key", "certificate")))
    return both
