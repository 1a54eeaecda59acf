// The cluster channel as an addressed query through the brokers. Any thread; replies come on the client's io thread.
#include "multiplexer/cluster/channel.h"
#include "multiplexer/threaded_client.h"

namespace multiplexer::cluster {

void BrokerChannel::send(NodeId peer, std::string request, const std::string& trace, Duration timeout, Callback done) {
  const auto on_result = [done](const ThreadedClient::Result& result) {
    if (result.outcome == ThreadedClient::REPLIED) {
      done({ChannelReply::Outcome::kReplied, result.reply.third->message()});
    } else {
      // Only FAILED says that nobody holds the request. NOT_CONNECTED also ends one that was written before.
      done({result.outcome == ThreadedClient::FAILED ? ChannelReply::Outcome::kUnsent
                                                     : ChannelReply::Outcome::kNoReply});
    }
  };
  try {
    if (client_.connections_count() > 0) {
      MultiplexerMessage message = client_.new_message(forward_type_, std::move(request));
      message.set_to(peer);
      if (!trace.empty()) message.set_workflow(trace);
      client_.query(message, on_result, std::chrono::duration<float>(timeout).count());
      return;
    }
  } catch (const std::exception&) {
    // The client refused the call, so it has sent nothing.
  }
  done({ChannelReply::Outcome::kUnsent});
}

}  // namespace multiplexer::cluster
