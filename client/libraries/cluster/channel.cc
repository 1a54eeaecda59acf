// Bounds the requests in flight to each peer. Any thread.
#include "multiplexer/cluster/channel.h"

namespace multiplexer::cluster {

bool ClusterChannel::forward(NodeId peer, std::string request, const std::string& trace, Duration timeout,
                             Callback done) {
  {
    const std::lock_guard lock(mutex_);
    if (in_flight_[peer] >= max_in_flight_) return false;
    ++in_flight_[peer];
  }
  send(peer, std::move(request), trace, timeout, [this, peer, done = std::move(done)](const ChannelReply& reply) {
    {
      const std::lock_guard lock(mutex_);
      if (--in_flight_[peer] == 0) in_flight_.erase(peer);
    }
    done(reply);
  });
  return true;
}

std::size_t ClusterChannel::room(NodeId peer) const {
  const std::lock_guard lock(mutex_);
  const auto entry = in_flight_.find(peer);
  return max_in_flight_ - (entry == in_flight_.end() ? 0 : entry->second);
}

}  // namespace multiplexer::cluster
