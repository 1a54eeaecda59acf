// Makes links, and looks each name up on a thread of its own, because that blocks.
#include "client/links/socket_network.h"

#include <netdb.h>

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <mutex>

#include "client/links/ring_link.h"
#include "client/links/tls_link.h"
#include "lib/thread.h"

namespace multiplexer::links {
namespace {

using Found = core::Lookup::Result;

Found ask_system(const core::HostAndPort& target) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM};
  addrinfo* entries = nullptr;
  if (const int error = getaddrinfo(target.first.c_str(), std::to_string(target.second).c_str(), &hints, &entries)) {
    return {.error = gai_strerror(error)};
  }
  Found found;
  for (const addrinfo* entry = entries; entry != nullptr; entry = entry->ai_next) {
    core::SocketAddress& address = found.addresses.emplace_back();
    std::memcpy(&address, entry->ai_addr, std::min<std::size_t>(entry->ai_addrlen, sizeof address));
  }
  freeaddrinfo(entries);
  return found;
}

Found ask_resolver(const decltype(ClientOptions::resolver)& resolver, const core::HostAndPort& target) {
  Found found;
  try {
    for (const std::string& ip : resolver(target.first)) {
      if (const auto address = core::SocketAddress::parse({ip, target.second})) found.addresses.push_back(*address);
    }
  } catch (const std::exception& error) {
    found.error = error.what();
  } catch (...) {
    found.error = "the resolver threw";
  }
  return found;
}

}  // namespace

// What a look-up's thread shares with its client, which it may outlive.
struct SocketNetwork::Search {
  void finish(Found result) {
    const std::lock_guard lock(mutex);
    found = std::move(result);
    done = true;
    if (poller != nullptr) poller->wake();
    finished.notify_all();
  }

  std::mutex mutex;
  std::condition_variable finished;
  const Poller* poller = nullptr;  // null once nobody wants the result
  Found found;
  std::atomic<bool> done = false;
};

class SocketNetwork::ThreadLookup final : public core::Lookup {
 public:
  explicit ThreadLookup(std::shared_ptr<Search> search) : search_(std::move(search)) {}
  ~ThreadLookup() override {
    const std::lock_guard lock(search_->mutex);
    search_->poller = nullptr;
  }

  const Result* result() override { return search_->done ? &search_->found : nullptr; }

 private:
  std::shared_ptr<Search> search_;
};

SocketNetwork::SocketNetwork(const ClientOptions& options)
    : tls_(options.tls), shared_memory_(options.shared_memory), resolver_(options.resolver) {
  if (tls_) check_tls_files(*tls_);
}

SocketNetwork::~SocketNetwork() { await_resolver(); }

void SocketNetwork::await_resolver() {
  for (const std::shared_ptr<Search>& search : resolver_calls_) {
    std::unique_lock lock(search->mutex);
    search->finished.wait(lock, [&] { return search->done.load(); });
  }
}

std::unique_ptr<core::Lookup> SocketNetwork::look_up(const core::HostAndPort& target) {
  const auto search = std::make_shared<Search>();
  search->poller = &poller_;
  const auto* resolver = resolver_ ? &resolver_ : nullptr;
  mx::start_thread("mx-lookup", [search, target, resolver] {
    search->finish(resolver != nullptr ? ask_resolver(*resolver, target) : ask_system(target));
  }).detach();
  std::erase_if(resolver_calls_, [](const std::shared_ptr<Search>& call) { return call->done.load(); });
  if (resolver != nullptr) resolver_calls_.push_back(search);
  return std::make_unique<ThreadLookup>(search);
}

std::unique_ptr<core::Link> SocketNetwork::connect(const core::SocketAddress& address, const std::string& host,
                                                   core::LinkId id) {
  std::unique_ptr<core::Link> link =
      tls_ ? connect_with_tls(poller_, address, id, *tls_, host) : std::make_unique<TcpLink>(poller_, address, id);
  return shared_memory_ ? with_rings(poller_, std::move(link), id) : std::move(link);
}

}  // namespace multiplexer::links
