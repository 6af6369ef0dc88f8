"""Brings up loopback in a new network namespace, and runs this folder's tests there."""

import fcntl
import socket
import struct
import sys
from pathlib import Path

import pytest

SET_INTERFACE_FLAGS, UP = 0x8914, 0x1

if __name__ == "__main__":
    with socket.socket() as control:
        fcntl.ioctl(control, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", UP))
    sys.exit(pytest.main([str(Path(__file__).parent), *sys.argv[1:]]))
