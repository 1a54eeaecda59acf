// The two Asio types in the API. Define MULTIPLEXER_LEAN_HEADERS to have them only declared, which saves a unit that
// does not use them the parsing of Asio.
#pragma once

#ifndef MULTIPLEXER_LEAN_HEADERS
#include <asio/io_service.hpp>
#include <asio/ip/tcp.hpp>
#endif

namespace asio {
class io_context;
namespace ip {
class tcp;
template <typename Protocol>
class basic_endpoint;
}  // namespace ip
}  // namespace asio

namespace multiplexer {

using TcpEndpoint = asio::ip::basic_endpoint<asio::ip::tcp>;  // asio::ip::tcp::endpoint

}  // namespace multiplexer
