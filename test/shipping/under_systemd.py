"""Boots a root that has the packages, with systemd as process 1 under QEMU, and tries the unit.

Run by test_debian.py, in a network namespace of its own.
"""

import sys
from pathlib import Path

from guest import GUEST_ADDRESS, SHELL_PORT, Guest

START = f"""set -e
export PATH=/usr/local/bin:/usr/sbin:/usr/bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
ip link set eth0 up; ip address add {GUEST_ADDRESS}/24 dev eth0
cd /etc/systemd/system
printf '[Unit]\\nAfter=mxd.service\\n[Service]\\nIgnoreSIGPIPE=no\\nExecStart=%s\\n' \\
    'busybox nc -ll -p {SHELL_PORT} -e /usr/bin/env --default-signal bash' >shell.service
ln -s ../shell.service multi-user.target.wants/
exec /lib/systemd/systemd systemd.unit=multi-user.target
"""

# Each step's commands, and what they must print.
STEPS = {
    "it is ready, as its own user, in its sandbox, on io_uring": ("""
        systemctl is-active mxd; pid=$(systemctl show -P MainPID mxd)
        stat -c %U /proc/$pid; grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/$pid/status
        nsenter -t $pid -m touch /etc/x 2>&1 || true
        until journalctl -u mxd | grep 'listening on'; do sleep 0.3; done
        """, ["active", "mxd", "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2", "Read-only", "io_uring"]),
    "another user's peers use shared memory": ("""
        systemd-run -p User=nobody -u backend example-echo-backend 127.0.0.1:1980
        until mxcontrol peers | grep 'ECHO_BACKEND.* memory'; do sleep 0.3; done
        example-echo-client 127.0.0.1:1980 hello; systemctl stop backend
        """, ["hello -> HELLO"]),
    "a reload takes good rules and fails on bad ones": ("""
        cd /etc/mxd; cp multiplexer.rules /tmp/good
        echo 'peer {' >>multiplexer.rules; systemctl reload mxd || echo refused
        { cat /tmp/good; echo 'peer { type: 300 name: "FEED" } peer { type: 301 name: "SINK" }
            type { type: 300 name: "TICK" to { peer: "SINK" } }'; } >multiplexer.rules
        systemctl reload mxd; until mxcontrol rules status --json | grep '"peer_types": *4'; do sleep 0.3; done
        """, ["refused"]),
    "a stop hands a slow reader all that was sent": ("""
        export MX_RULES=/etc/mxd/multiplexer.rules; seq -f %01000g 5000 >/tmp/sent
        mxcontrol listen --as SINK --raw --count 5000 | { until [ -e /tmp/go ]; do sleep 0.1; done; cat >/tmp/came; } &
        until mxcontrol peers | grep -q SINK; do sleep 0.3; done
        mxcontrol send TICK --lines --as FEED --timeout 60 </tmp/sent
        systemctl stop --no-block mxd; sleep 1; touch /tmp/go; wait
        until ! systemctl is-active mxd | grep -v inactive; do sleep 0.3; done
        cmp /tmp/sent /tmp/came; systemctl show -p Result mxd; systemctl start mxd
        """, ["Result=success"]),
    "the watchdog replaces a broker that hangs": ("""
        systemctl show -p NRestarts mxd; kill -STOP $(systemctl show -P MainPID mxd)
        until [ $(systemctl show -P NRestarts mxd) = 1 ] && systemctl is-active -q mxd; do sleep 1; done
        journalctl -u mxd | grep -i watchdog; mxcontrol rules status
        """, ["NRestarts=0", "Watchdog timeout"]),
}

with Guest(Path.cwd(), "virtio-net-pci", 1, root=sys.argv[1], start=START) as guest:
    for name, (script, expected) in STEPS.items():
        output = guest.run(script, timeout=120)
        assert all(words in output for words in expected), f"not so: {name}\n{output}"
        print(name, flush=True)
