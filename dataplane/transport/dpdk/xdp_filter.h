// What mxd tells its XDP program, through the program's map. C, since the program includes it.
#pragma once

#include <linux/types.h>

// In network byte order. While it is all 0, every packet stays with the kernel.
struct mx_xdp_listening {
  __be32 address;
  __be16 ports[2];
};
