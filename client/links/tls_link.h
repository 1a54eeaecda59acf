// A TLS link. For the thread that is in the core.
#pragma once

#include "client/links/tcp_link.h"
#include "multiplexer/options.h"

namespace multiplexer::links {

// Throws std::invalid_argument for a file that cannot be used.
void check_tls_files(const TlsOptions& options);

// `options` outlive the link.
std::unique_ptr<core::Link> connect_with_tls(Poller& poller, const core::SocketAddress& address, core::LinkId id,
                                             const TlsOptions& options, const std::string& host);

}  // namespace multiplexer::links
