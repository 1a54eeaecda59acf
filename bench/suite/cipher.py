"""What a TLS cipher costs by itself, according to `openssl speed`."""

import re

from .brokers import BenchError, output_of, pinned

RECORD_BYTES = 16384  # TLS's largest, on which a cipher is fastest.


def nanoseconds_per_byte(cipher: str, cpu: int) -> float:
    """To decrypt a byte and encrypt it again, as a broker must. It takes two seconds."""
    total = 0.0
    for direction in (("-decrypt",), ()):
        output = output_of(pinned({cpu}, ["openssl", "speed", "-mr", "-seconds", "1", "-bytes", str(RECORD_BYTES),
                                          "-aead", *direction, "-evp", cipher]))
        rate = re.search(r"^\+F:.*:([1-9][0-9.]*)$", output, re.MULTILINE)
        if not rate:
            raise BenchError(f"openssl speed gave no rate for {cipher}: {output.strip()}")
        total += 1e9 / float(rate[1])
    return total
