//! Black-box tests of the binary, against real servers.
