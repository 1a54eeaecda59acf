// The peer's side of shared memory. Whatever fails before its output has moved leaves it on the socket.
#include "client/links/ring_link.h"

#include <sys/socket.h>

#include "proto/ring_memory.h"

namespace multiplexer::links {
namespace {

class RingLink final : public core::Link {
  using Transfer = core::Transfer;

 public:
  RingLink(Poller& poller, std::unique_ptr<Link> socket, core::LinkId id)
      : poller_(poller), socket_(std::move(socket)), id_(id) {}

  ~RingLink() override {
    if (reads_ring_) poller_.rings().remove(rings_->watch);
    close_bell();
  }

  Transfer::Status establish() override { return passed_on({socket_->establish()}).status; }

  void take_offer(std::string_view socket, std::string_view secret, std::string_view proof) override {
    const std::optional<mx::proto::UnixAddress> address = mx::proto::unix_address(socket);
    if (!address || secret.size() != mx::proto::kRingSecretBytes || proof.size() != mx::proto::kRingProofBytes) return;
    const int bell = ::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (bell < 0) return;
    bell_ = poller_.descriptors().add(bell, "socket");
    proof_ = proof;
    if (connect(bell_, address->get(), address->size) != 0 ||
        send(bell_, secret.data(), secret.size(), MSG_NOSIGNAL) < 0 || !poller_.watch_bell(bell_, id_)) {
      close_bell();
    }
  }

  core::Readiness take_readiness(const core::Readiness& readiness) override {
    if (!readiness.of_bell) {
      has_hung_up_ |= readiness.hung_up;
      return readiness;
    }
    if (bell_ >= 0) rings_ ? take_wake_up() : take_rings();
    return {id_, writes_ring_, writes_ring_, writes_ring_ && bell_ < 0};
  }

  Transfer read(std::span<char> room) override {
    if (reads_ring_) return read_ring(room);
    const Transfer transfer = socket_->read(room);
    received_bytes_ += transfer.bytes;
    if (!writes_ring_ || rings_->input.starts_after() != received_bytes_) return passed_on(transfer);
    reads_ring_ = true;
    has_hung_up_ |= transfer.status == Transfer::kEnded;
    poller_.rings().add(rings_->watch);
    return transfer.bytes != 0 ? Transfer{Transfer::kDone, transfer.bytes} : read_ring(room);
  }

  Transfer write(std::span<iovec> pieces) override {
    if (writes_ring_) return write_ring(pieces);
    const Transfer transfer = socket_->write(pieces);
    sent_bytes_ += transfer.bytes;
    may_move_ = transfer.status == Transfer::kDone;
    move_output();
    return passed_on(transfer);
  }

  void end_output() override {
    may_move_ = false;
    socket_->end_output();
  }

  // What is in the ring is with the broker, whatever becomes of this process, once all before it is.
  std::size_t unacknowledged_bytes() override {
    const std::size_t in_socket = socket_is_done_ ? 0 : socket_->unacknowledged_bytes();
    socket_is_done_ = writes_ring_ && in_socket == 0;
    return in_socket != 0 && writes_ring_ ? in_socket + rings_->output.position() : in_socket;
  }

  void abort() override { socket_->abort(); }

 private:
  struct Rings {
    Rings(mx::proto::MappedRings mapped, core::LinkId id) : memory(std::move(mapped)), watch{*memory, id} {}

    const mx::proto::MappedRings memory;
    RingWatch watch;
    mx::proto::RingReader input{memory->to_peer, memory->to_peer_data};
    mx::proto::RingWriter output{memory->to_broker, memory->to_broker_data};
  };

  Transfer passed_on(Transfer transfer) {
    if (transfer.status == Transfer::kEnded) fail(socket_->error());
    return transfer;
  }

  // Anyone may listen under the broker's name on a host where the broker is not, but only the broker has the proof.
  void take_rings() {
    std::array<char, mx::proto::kRingProofBytes> proof{};
    mx::Descriptor file;
    const ssize_t size = mx::proto::receive_with_descriptor(bell_, proof, file);
    if (size < 0 && errno == EAGAIN) return;
    const bool is_brokers = size == std::ssize(proof) && std::string_view(proof.data(), proof.size()) == proof_;
    mx::proto::MappedRings memory = is_brokers ? mx::proto::map_rings(file.get()) : nullptr;
    if (memory == nullptr) return close_bell();
    rings_.emplace(std::move(memory), id_);
    move_output();
  }

  // Only after a whole write, since TLS has encrypted the rest of one that was short.
  void move_output() {
    if (!rings_ || !may_move_ || bell_ < 0) return;
    writes_ring_ = true;
    rings_->output.start_after(sent_bytes_);
    wake_broker();
  }

  void take_wake_up() {
    char byte = 0;
    const ssize_t size = recv(bell_, &byte, 1, 0);
    if (size > 0 || (size < 0 && errno == EAGAIN)) return;
    close_bell();
    has_hung_up_ |= writes_ring_;
  }

  // A bell that takes no more has rung already.
  void wake_broker() const {
    if (bell_ >= 0) send(bell_, "", 1, MSG_NOSIGNAL);
  }

  void close_bell() {
    if (bell_ < 0) return;
    poller_.forget_bell(bell_);
    poller_.descriptors().close(std::exchange(bell_, -1));
  }

  Transfer read_ring(std::span<char> room) {
    const std::optional<std::size_t> unread = rings_->input.unread();
    if (!unread) return give_up();
    const std::size_t size = rings_->input.read(room);
    if (size != 0 && rings_->input.take_waiter()) wake_broker();
    if (size < *unread || (size != 0 && has_hung_up_)) return {Transfer::kDone, size};
    if (!has_hung_up_) return {poller_.rings().await_input(rings_->watch) ? Transfer::kWait : Transfer::kDone, size};
    return fail(socket_->read(room).status == Transfer::kEnded ? socket_->error() : "the broker closed the connection");
  }

  Transfer write_ring(std::span<iovec> pieces) {
    if (bell_ < 0) return fail("the broker closed the connection");
    mx::proto::RingHeader& header = rings_->memory->to_broker;
    if (header.pages_lock.exchange(1) != 0) {
      header.writer_waits.store(1);
      return {header.pages_lock.load() != 0 ? Transfer::kWait : Transfer::kDone};
    }
    std::size_t offered = 0;
    for (const iovec& piece : pieces) offered += piece.iov_len;
    const std::optional<std::size_t> taken = rings_->output.write(pieces, offered);
    header.pages_lock.store(0, std::memory_order_release);
    if (!taken) return give_up();
    if (*taken != 0 && rings_->output.take_sleeper()) wake_broker();
    if (*taken == offered || !rings_->output.announce_wait()) return {Transfer::kDone, *taken};
    rings_->watch.wants_room = true;
    return {Transfer::kWait, *taken};
  }

  Transfer give_up() {
    has_hung_up_ = true;
    return fail("the memory that is shared with the broker is damaged");
  }

  Poller& poller_;
  const std::unique_ptr<Link> socket_;
  const core::LinkId id_;
  std::uint64_t sent_bytes_ = 0;  // on the socket, as is the next
  std::uint64_t received_bytes_ = 0;
  bool may_move_ = true;
  bool socket_is_done_ = false;
  bool has_hung_up_ = false;

  int bell_ = -1;
  std::string proof_;
  std::optional<Rings> rings_;
  bool writes_ring_ = false;
  bool reads_ring_ = false;
};

}  // namespace

std::unique_ptr<core::Link> with_rings(Poller& poller, std::unique_ptr<core::Link> socket, core::LinkId id) {
  return std::make_unique<RingLink>(poller, std::move(socket), id);
}

}  // namespace multiplexer::links
