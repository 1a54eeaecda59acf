// A ThreadedClient query as an Asio operation, for co_await and any other completion token. Any thread.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include <asio/associated_executor.hpp>
#include <asio/async_result.hpp>
#include <asio/executor_work_guard.hpp>
#include <asio/post.hpp>

#include "multiplexer/threaded_client.h"

namespace multiplexer {

// Completes with a ThreadedClient::Result, on the handler's own executor, which has work to wait for until then:
//
//   auto result = co_await async_query(client, request, 10, asio::use_awaitable);
template <typename Token>
auto async_query(ThreadedClient& client, MultiplexerMessage request, float timeout, Token&& token) {
  const auto start = [&client, timeout](auto handler, const MultiplexerMessage& message) {
    auto work = asio::make_work_guard(asio::get_associated_executor(handler));
    // A std::function must be copyable, and a handler need not be.
    auto waiting = std::make_shared<std::pair<decltype(handler), decltype(work)>>(std::move(handler), std::move(work));
    const auto complete = [waiting](const ThreadedClient::Result& result) {
      auto owned = std::move(*waiting);
      asio::post(owned.second.get_executor(),
                 [resume = std::move(owned.first), result]() mutable { std::move(resume)(std::move(result)); });
    };
    client.query(message, complete, timeout);
  };
  return asio::async_initiate<Token, void(ThreadedClient::Result)>(start, token, std::move(request));
}

template <typename Token>
auto async_query(ThreadedClient& client, std::string payload, std::uint32_t type, float timeout, Token&& token) {
  return async_query(client, client.new_message(type, std::move(payload)), timeout, std::forward<Token>(token));
}

}  // namespace multiplexer
