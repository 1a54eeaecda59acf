// Runs in the kernel for each packet of the interface: it takes those for mxd's ports, and leaves all others.
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>

// These need the kernel's types.
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "xdp_filter.h"

enum { kIcmpHeaderBytes = 8, kUnreachable = 3, kFragmentBits = 0x3fff };

// DPDK's driver finds it by this name, and puts its sockets in.
struct {
  __uint(type, BPF_MAP_TYPE_XSKMAP);
  __uint(max_entries, 256);
  __type(key, __u32);
  __type(value, __u32);
} xsks_map SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_ARRAY);
  __uint(max_entries, 1);
  __type(key, __u32);
  __type(value, struct mx_xdp_listening);
} mx_listening SEC(".maps");

static __always_inline void* body_of(struct iphdr* ip) { return (void*)ip + ip->ihl * 4; }

// Our port in a segment for us, or in an ICMP report about one of ours, as of a path's MTU. Otherwise 0.
static __always_inline __be16 local_port(struct iphdr* ip, void* end) {
  if (ip->protocol == IPPROTO_TCP) {
    __be16* ports = body_of(ip);
    return (void*)(ports + 2) <= end ? ports[1] : 0;
  }
  __u8* icmp = body_of(ip);
  struct iphdr* quoted = (void*)icmp + kIcmpHeaderBytes;
  if (ip->protocol != IPPROTO_ICMP || (void*)(quoted + 1) > end) return 0;
  if (icmp[0] != kUnreachable || quoted->protocol != IPPROTO_TCP) return 0;
  __be16* ports = body_of(quoted);
  return (void*)(ports + 1) <= end ? ports[0] : 0;
}

SEC("xdp")
int mx_filter(struct xdp_md* packet) {
  void* end = (void*)(long)packet->data_end;
  struct ethhdr* ethernet = (void*)(long)packet->data;
  struct iphdr* ip = (void*)(ethernet + 1);
  if ((void*)(ip + 1) > end || ethernet->h_proto != bpf_htons(ETH_P_IP)) return XDP_PASS;
  const __u32 first = 0;
  const struct mx_xdp_listening* ours = bpf_map_lookup_elem(&mx_listening, &first);
  if (!ours || ip->daddr != ours->address || (ip->frag_off & bpf_htons(kFragmentBits)) != 0) return XDP_PASS;
  const __be16 port = local_port(ip, end);
  if (port == 0 || (port != ours->ports[0] && port != ours->ports[1])) return XDP_PASS;
  return bpf_redirect_map(&xsks_map, packet->rx_queue_index, XDP_PASS);
}
