// One real etcd on a loopback address of its own. The test's thread.
#include "test/cluster/etcd_server.h"

#include <arpa/inet.h>
#include <unistd.h>

#include <fstream>
#include <random>
#include <stdexcept>

namespace multiplexer::cluster {
namespace {

// Other tests and all outgoing connections use 127.0.0.1, so a port that is free here stays free until etcd binds it.
std::string private_loopback_host() {
  std::random_device random;
  return "127.77." + std::to_string(random() % 256) + "." + std::to_string(1 + random() % 254);
}

std::string vacant_address(const std::string& host) {
  sockaddr_in address{.sin_family = AF_INET};
  inet_pton(AF_INET, host.c_str(), &address.sin_addr);
  socklen_t size = sizeof address;
  const int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const bool bound = bind(descriptor, reinterpret_cast<sockaddr*>(&address), size) == 0 &&
                     getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size) == 0;
  close(descriptor);
  if (!bound) throw std::runtime_error("no free port on " + host);
  return host + ":" + std::to_string(ntohs(address.sin_port));
}

}  // namespace

bool EtcdServer::installed() { return testing::Process({"sh", "-c", "command -v etcd"}).wait() == 0; }

std::string EtcdServer::vacant_endpoint() { return "http://" + vacant_address(private_loopback_host()); }

EtcdServer::EtcdServer(Security security) : host_(private_loopback_host()) {
  const bool tls = security == Security::kMutualTls;
  endpoint_ = (tls ? "https://" : "http://") + vacant_address(host_);
  const std::string peer = vacant_endpoint();
  std::vector<std::string> command = {"etcd",
                                      "--name=only",
                                      "--data-dir=" + file("data"),
                                      "--listen-client-urls=" + endpoint_,
                                      "--advertise-client-urls=" + endpoint_,
                                      "--listen-peer-urls=" + peer,
                                      "--initial-advertise-peer-urls=" + peer,
                                      "--initial-cluster=only=" + peer,
                                      "--heartbeat-interval=20",
                                      "--election-timeout=200",
                                      "--bcrypt-cost=4",
                                      "--unsafe-no-fsync"};
  if (tls) {
    make_certificate("etcd");
    make_certificate("named", true);
    std::ofstream(file("trusted.pem")) << std::ifstream(file("etcd.pem")).rdbuf()
                                       << std::ifstream(file("named.pem")).rdbuf();
    command.insert(command.end(), {"--cert-file=" + file("etcd.pem"), "--key-file=" + file("etcd.key"),
                                   "--trusted-ca-file=" + file("trusted.pem"), "--client-cert-auth"});
  }
  process_ = std::make_unique<testing::Process>(command);
  if (!process_->wait_for_log("ready to serve client requests", 60))
    throw std::runtime_error("etcd said:\n" + process_->log());
}

EtcdServer::~EtcdServer() { process_->kill(); }

void EtcdServer::make_certificate(const std::string& name, bool with_common_name) const {
  testing::Process openssl({"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                            "-days", "2", "-subj", (with_common_name ? "/CN=" : "/O=") + name, "-addext",
                            "subjectAltName=IP:" + host_, "-keyout", file(name + ".key"), "-out", file(name + ".pem")});
  if (openssl.wait() != 0) throw std::runtime_error("openssl said:\n" + openssl.log());
}

}  // namespace multiplexer::cluster
