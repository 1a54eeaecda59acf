// One real etcd on a loopback address of its own. The test's thread.
#pragma once

#include <memory>

#include "multiplexer/testing/process.h"

namespace multiplexer::cluster {

class EtcdServer {
 public:
  enum class Security { kPlain, kMutualTls };

  static bool installed();
  // An endpoint on loopback that nothing listens on.
  static std::string vacant_endpoint();

  explicit EtcdServer(Security security = Security::kPlain);
  ~EtcdServer();

  const std::string& endpoint() const { return endpoint_; }
  testing::Process& process() { return *process_; }

  // Makes a self-signed NAME.pem and NAME.key for this server's address. With kMutualTls, "etcd" is the server's
  // certificate, the one it accepts from clients, and its own authority. It also accepts "named", which has a common
  // name.
  void make_certificate(const std::string& name, bool with_common_name = false) const;
  std::string file(const std::string& name) const { return folder_.path() / name; }

 private:
  testing::TemporaryFolder folder_;
  std::string host_;
  std::string endpoint_;
  std::unique_ptr<testing::Process> process_;
};

}  // namespace multiplexer::cluster
