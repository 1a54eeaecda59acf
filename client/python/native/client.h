// What the three native clients share. Python's classes of the same job stand on them. Under the GIL.
#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <thread>

#include "client/python/native/messages.h"
#include "client/python/native/timeout.h"

namespace multiplexer::python {

ClientOptions options_of(nb::handle options);

class Client {
 public:
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;
  virtual ~Client() { abandon(); }

  static void bind(nb::module_& module);
  // For the garbage collector: each class that derives from this one takes them.
  static nb::type_slots slots();

  // Runs `function` as one call from Python.
  template <typename Function>
  auto call(Function function) {
    driver_->check_process();
    const Occupied occupied(*this);
    return within_call(function);
  }

 protected:
  // `is_threaded`: it has a thread of its own, and any thread may call it.
  Client(std::shared_ptr<detail::Driver> driver, bool is_threaded);

  // Null for None. What `lasts` is the client's own. Anything else keeps a threaded client alive until it is called.
  CallbackPtr keep(nb::handle function, bool lasts = false) const;
  detail::FollowerPtr ticket_for(nb::handle callback) const;
  ReceivedCallback received_for(nb::handle callback) const;
  // Calls `callback` with the result, or with the exception.
  detail::FollowerPtr query_end_for(CallbackPtr callback, nb::handle on_received, bool with_connection) const;

  // These two are within a call. They return at once, short of max_held_bytes.
  std::uint64_t send(const Outgoing& message, const Way& way, float timeout, const detail::FollowerPtr& follower);
  void send_each(std::uint32_t type, const nb::tuple& payloads, const std::optional<std::string>& key, float timeout);

  void shutdown(Timeout timeout);
  void abandon() noexcept;

  const std::shared_ptr<detail::Driver> driver_;

 private:
  // The GIL keeps threads apart, but for a SyncClient's waits and callbacks.
  struct Occupant {
    std::thread::id thread;
    unsigned calls = 0;
  };
  class Occupied {
   public:
    explicit Occupied(Client& client);
    Occupied(const Occupied&) = delete;
    Occupied& operator=(const Occupied&) = delete;
    ~Occupied() { occupant_.calls -= counted_ ? 1 : 0; }

   private:
    Occupant& occupant_;
    const bool counted_;
  };
  struct Live {
    std::weak_ptr<detail::Driver> driver;
    std::shared_ptr<const Occupant> occupant;
  };

  static std::vector<Live>& live();
  static void shut_down_all();
  static void bind_settings(nb::class_<Client>& type);
  void shut_down_by(float timeout, core::Time deadline);
  void observe(const std::string& what, nb::handle observer);

  const bool is_threaded_;
  const std::shared_ptr<Occupant> occupant_ = std::make_shared<Occupant>();
  const std::shared_ptr<Callback::Group> callbacks_ = std::make_shared<Callback::Group>();
  bool ended_ = false;
  bool abandoned_ = false;
};

void bind_sync_client(nb::module_& module);
void bind_threaded_client(nb::module_& module);
void bind_loop_client(nb::module_& module);

// An argument that may be None.
inline auto any(const char* name) { return nb::arg(name).none(); }

// One whose calls may wait.
class WaitingClient : public Client {
 public:
  template <typename Class>
  static void bind_send_message(Class& type) {
    type.def("send_message", &WaitingClient::send_message, any("message"), nb::arg("fields"), any("multiplexer"),
             nb::arg("timeout"), nb::arg("flush"), any("callback"), any("request"));
  }

 protected:
  using Client::Client;

 private:
  std::uint64_t send_message(nb::handle message, const nb::dict& fields, nb::handle multiplexer, Timeout timeout,
                             bool flush, nb::handle callback, const Receipt* request);
  // Throws unless it was written.
  virtual void send_and_wait(core::Draft& draft, const core::Sending& sending, float timeout) = 0;
};

}  // namespace multiplexer::python
