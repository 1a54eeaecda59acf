"""Certificates for the TLS tests, made with the openssl command."""

import subprocess
from pathlib import Path


class Identity:
    """A key and its certificate: an authority's own, or one that `issuer` signed for the names in `hosts`."""

    def __init__(self, folder, name, issuer=None, hosts="IP:127.0.0.1"):
        self.certificate, self.key = Path(folder, name + ".crt"), Path(folder, name + ".key")
        signing = issuer and ["-CA", issuer.certificate, "-CAkey", issuer.key, "-addext", f"subjectAltName={hosts}",
                              "-addext", "basicConstraints=CA:FALSE"]
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-days", "2",
             "-subj", f"/CN={name}", "-keyout", self.key, "-out", self.certificate,
             *(signing or ["-addext", "keyUsage=keyCertSign,digitalSignature"])],
            check=True, capture_output=True)
