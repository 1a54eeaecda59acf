// Posts JSON to etcd's v3 gateway through libcurl, moving on to the next endpoint when one fails. Any thread.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <nlohmann/json_fwd.hpp>

#include "multiplexer/cluster/etcd_lease_store.h"
#include "proto/base64.h"

namespace multiplexer::cluster {

class EtcdClient {
 public:
  explicit EtcdClient(EtcdOptions options);

  // `method` is a path under /v3/, such as "kv/txn". A request that timed out at one endpoint is repeated at the
  // next, so it must be safe to apply twice, or late. Throws StoreError with each endpoint's failure.
  nlohmann::json call(const std::string& method, const nlohmann::json& request);

 private:
  struct HandleDeleter {
    void operator()(void* handle) const;
  };
  using Handle = std::unique_ptr<void, HandleDeleter>;

  Handle take_handle();
  nlohmann::json post(void* handle, const std::string& url, const std::string& body, const std::string& token) const;
  nlohmann::json post_as_user(void* handle, const std::string& endpoint, const std::string& method,
                              const std::string& body);
  std::string sign_in(void* handle, const std::string& endpoint) const;

  EtcdOptions options_;
  std::atomic<std::size_t> preferred_ = 0;
  std::mutex mutex_;
  std::string token_;         // empty until etcd asks for one
  std::vector<Handle> idle_;  // each keeps its connections open; one for each thread that has called at the same time
};

// The gateway carries keys and values in base64.
using mx::proto::to_base64;
std::string from_base64(const std::string& text);

}  // namespace multiplexer::cluster
