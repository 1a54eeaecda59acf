// Posts JSON to etcd's v3 gateway through libcurl, moving on to the next endpoint when one fails. Any thread.
#include "client/libraries/cluster/etcd_client.h"

#include <curl/curl.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <system_error>

#include "proto/text.h"

namespace multiplexer::cluster {
namespace {

constexpr std::size_t kMaxEtcdResponseBytes = 16 << 20;

// etcd wants a token, or a new one.
struct TokenRefused : StoreError {
  using StoreError::StoreError;
};

bool mentions(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// The status codes do not tell these apart.
[[noreturn]] void throw_refusal(long status, const std::string& response) {
  const std::string text = "HTTP " + std::to_string(status) + " " + mx::proto::printable(response.substr(0, 200));
  for (const char* cause : {"user name is empty", "invalid auth token", "revision of auth store is old"}) {
    if (mentions(response, cause)) throw TokenRefused(text);
  }
  if (mentions(response, "CommonName")) {
    throw StoreError(
        "with authentication, etcd's gateway takes a user and a password, and only a client certificate "
        "that has no common name");
  }
  throw StoreError(text);
}

std::size_t append_response(char* data, std::size_t /*one*/, std::size_t size, void* target) {
  auto& response = *static_cast<std::string*>(target);
  if (response.size() + size > kMaxEtcdResponseBytes) return 0;
  response.append(data, size);
  return size;
}

// Returns the endpoint without a trailing slash.
std::string checked_endpoint(std::string endpoint, bool tls_files) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> url(curl_url(), curl_url_cleanup);
  const bool https = endpoint.starts_with("https://");
  const std::string named = "etcd endpoint " + mx::proto::in_quotes(endpoint);
  if ((!https && !endpoint.starts_with("http://")) ||
      curl_url_set(url.get(), CURLUPART_URL, endpoint.c_str(), 0) != CURLUE_OK) {
    throw std::invalid_argument(named + " must be http://host:port or https://host:port");
  }
  if (tls_files && !https) throw std::invalid_argument(named + " must be https, since TLS files are given");
  if (endpoint.ends_with('/')) endpoint.pop_back();
  return endpoint;
}

void check_readable(const char* what, const std::string& path) {
  if (path.empty() || access(path.c_str(), R_OK) == 0) return;
  const std::string cause = std::generic_category().message(errno);
  throw std::invalid_argument(std::string("cannot read the etcd ") + what + " " + mx::proto::in_quotes(path) + ": " +
                              cause);
}

}  // namespace

void EtcdClient::HandleDeleter::operator()(void* handle) const { curl_easy_cleanup(handle); }

EtcdClient::EtcdClient(EtcdOptions options) : options_(std::move(options)) {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (started != CURLE_OK) throw StoreError(std::string("cannot start libcurl: ") + curl_easy_strerror(started));
  if (options_.endpoints.empty()) throw std::invalid_argument("at least one etcd endpoint is needed");
  if (options_.request_timeout < std::chrono::milliseconds(1)) {
    throw std::invalid_argument("the etcd request timeout must be at least 1 ms");
  }
  if (options_.certificate_file.empty() != options_.key_file.empty()) {
    throw std::invalid_argument("an etcd client certificate and its key must be given together");
  }
  if (options_.user.empty() != options_.password.empty()) {
    throw std::invalid_argument("an etcd user and its password must be given together");
  }
  for (const std::string& text : {options_.user, options_.password}) {
    if (mx::proto::printable(text) != text) {
      throw std::invalid_argument("the etcd user and password must be UTF-8, with no line end or control character");
    }
  }
  check_readable("CA file", options_.ca_file);
  check_readable("certificate", options_.certificate_file);
  check_readable("key", options_.key_file);
  const bool tls_files = !options_.ca_file.empty() || !options_.certificate_file.empty();
  for (std::string& endpoint : options_.endpoints) endpoint = checked_endpoint(endpoint, tls_files);
}

EtcdClient::Handle EtcdClient::take_handle() {
  {
    const std::lock_guard lock(mutex_);
    if (!idle_.empty()) {
      Handle handle = std::move(idle_.back());
      idle_.pop_back();
      return handle;
    }
  }
  Handle handle(curl_easy_init());
  CURL* curl = handle.get();
  if (curl == nullptr) throw StoreError("libcurl cannot make a handle");
  const long timeout_ms = std::chrono::ceil<std::chrono::milliseconds>(options_.request_timeout).count();
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, timeout_ms);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_PROXY, "");  // a web proxy in the environment is not meant for the cluster's own store
  curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, static_cast<long>(CURL_HTTP_VERSION_1_1));
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, append_response);
  if (!options_.ca_file.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, options_.ca_file.c_str());
    curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);  // or the system's authorities would be trusted as well
  }
  if (!options_.certificate_file.empty()) {
    curl_easy_setopt(curl, CURLOPT_SSLCERT, options_.certificate_file.c_str());
    curl_easy_setopt(curl, CURLOPT_SSLKEY, options_.key_file.c_str());
  }
  return handle;
}

nlohmann::json EtcdClient::post(void* handle, const std::string& url, const std::string& body,
                                const std::string& token) const {
  // With this header a member that has no leader refuses at once, where it would otherwise wait for one.
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      curl_slist_append(curl_slist_append(nullptr, "Grpc-Metadata-hasleader: true"), "Content-Type: application/json"),
      curl_slist_free_all);
  if (!token.empty()) curl_slist_append(headers.get(), ("Authorization: " + token).c_str());
  std::string response;
  char cause[CURL_ERROR_SIZE] = "";
  curl_easy_setopt(handle, CURLOPT_URL, url.c_str());
  curl_easy_setopt(handle, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(handle, CURLOPT_POSTFIELDS, body.c_str());
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &response);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, cause);
  const CURLcode code = curl_easy_perform(handle);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, nullptr);
  if (code == CURLE_WRITE_ERROR) throw StoreError("the answer is over 16 MiB");
  if (code != CURLE_OK) throw StoreError(cause[0] != '\0' ? cause : curl_easy_strerror(code));

  long status = 0;
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
  nlohmann::json answer = nlohmann::json::parse(response, nullptr, false);
  if (answer.contains("result")) answer = nlohmann::json(answer["result"]);  // streaming methods wrap each answer
  if (status != 200 || !answer.contains("header")) throw_refusal(status, response);
  return answer;
}

// Returns the token, or none if etcd's authentication has been turned off.
std::string EtcdClient::sign_in(void* handle, const std::string& endpoint) const {
  if (options_.user.empty()) throw StoreError("it has authentication, and no user and password were given");
  const nlohmann::json request{{"name", options_.user}, {"password", options_.password}};
  try {
    const nlohmann::json token = post(handle, endpoint + "/v3/auth/authenticate", request.dump(), "")["token"];
    return token.is_string() ? mx::proto::printable(token.get<std::string>()) : "";
  } catch (const StoreError& error) {
    if (mentions(error.what(), "authentication is not enabled")) return "";
    throw StoreError("signing in as " + mx::proto::in_quotes(options_.user) + ": " + error.what());
  }
}

// A token ends when it is idle or old, and when etcd restarts or its users change.
nlohmann::json EtcdClient::post_as_user(void* handle, const std::string& endpoint, const std::string& method,
                                        const std::string& body) {
  const std::string url = endpoint + "/v3/" + method;
  std::unique_lock lock(mutex_);
  std::string token = token_;
  lock.unlock();
  try {
    return post(handle, url, body, token);
  } catch (const TokenRefused&) {
    token = sign_in(handle, endpoint);
  }
  lock.lock();
  token_ = token;
  lock.unlock();
  return post(handle, url, body, token);
}

nlohmann::json EtcdClient::call(const std::string& method, const nlohmann::json& request) {
  const std::string body = request.dump();
  Handle handle = take_handle();
  const std::size_t count = options_.endpoints.size();
  const std::size_t first = preferred_;
  std::string failures;
  for (std::size_t attempt = 0; attempt < count; ++attempt) {
    const std::size_t index = (first + attempt) % count;
    try {
      nlohmann::json answer = post_as_user(handle.get(), options_.endpoints[index], method, body);
      const std::lock_guard lock(mutex_);
      idle_.push_back(std::move(handle));
      return answer;
    } catch (const StoreError& error) {
      failures += (failures.empty() ? "" : "; ") + options_.endpoints[index] + ": " + error.what();
      std::size_t failed = index;
      preferred_.compare_exchange_strong(failed, (index + 1) % count);
    }
  }
  throw StoreError("etcd " + method + " failed: " + failures);
}

std::string from_base64(const std::string& text) {
  if (auto bytes = mx::proto::parse_base64(text)) return std::move(*bytes);
  throw StoreError("etcd sent " + mx::proto::in_quotes(text) + ", which is not base64");
}

}  // namespace multiplexer::cluster
